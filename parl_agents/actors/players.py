"""What an actor has in place of the Agent: its way of acting, and the recipe of its environment."""

import contextlib
from typing import Any, cast

import numpy as np

from parl_agents.acting.base import Acting, Source
from parl_agents.acting.dqn import DQNActing
from parl_agents.acting.policy import PolicyActing
from parl_agents.acting.solo import SoloActing
from parl_agents.acting.step_source import LocalSource, env_maker
from parl_agents.acting.team import TeamActing
from parl_agents.acting.team_source import Rollout, TeamSource, open_teams
from parl_agents.actors.policies import open_policy
from parl_agents.envs import EnvGroup
from parl_agents.envs.registered import registration_of
from parl_agents.experience import Chunk, Episode
from parl_agents.seeding import Purpose, generator, seed_globals
from parl_agents.spaces import Columns

Orders = dict[str, Any]


class Player(Acting):
    """It is made beside the learner, and a copy is sent to each actor."""

    source: Source

    def __init__(self, agent: Any, env: Any) -> None:
        vars(self).update({name: getattr(agent, name) for name in self.FIXED})
        self.config = agent.config
        self.env = env
        self.evaluating = contextlib.nullcontext
        self._register = registration_of(env)

    def examples(self) -> dict[str, Columns]:
        """Beside the learner: inputs for each of the Agent's functions that an actor calls."""
        return {"_policy": self.exploring_inputs(self.config.num_envs)}

    def orders(self, agent: Any, actor: int) -> Orders:
        """Beside the learner: the attributes that go to an actor with each call."""
        config = self.config
        spread = getattr(config, "epsilon_spread", 0.0) * actor / max(1, config.actors - 1)
        epsilon = agent.epsilon ** (1 + spread)  # As in Ape-X (Horgan et al., 2018).
        return {"epsilon": epsilon, "steps": agent.steps}

    def open(
        self, form: Any, number: int, seed: int, state: Any, cleanup: contextlib.ExitStack
    ) -> None:
        """In the actor."""
        self._register()
        self._adopt(form)
        seed_globals(seed)
        self.number, self.rng, self.steps = number, generator(seed, Purpose.AGENT), 0
        self.source = self._open_source(seed, cleanup)
        if state:
            self.load_state_dict(state)
        else:
            self.source.start()

    def collect(self, form: Any, weights: Any, orders: Orders) -> Any:
        """In the actor. `form` is None if it is as it was."""
        if form is not None:
            self._adopt(form)
        self._copy.set_weights(weights)
        vars(self).update(orders)
        config = self.config
        rounds = getattr(config, "actor_steps", None) or getattr(config, "rollout_steps", 1)
        return self.source.collect(config.num_envs * rounds, lambda: False)

    def _adopt(self, form: Any) -> None:
        self._copy = open_policy(form)
        vars(self).update(self._copy.functions)

    def state_dict(self) -> dict[str, Any]:
        return {"rng": self.rng.bit_generator.state, "source": self.source.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.source.load_state_dict(state["source"])

    def receive(self, agent: Any, experience: Any, actor: int, epsilon: float) -> None:
        """Beside the learner: do to its agent what collecting this itself would have done."""
        agent.steps += experience.steps

    def stored(self, experience: Any) -> dict[str, Any]:
        """Experience in the form of a checkpoint's entry."""
        raise NotImplementedError

    def restored(self, state: dict[str, Any]) -> Any:
        raise NotImplementedError

    def _open_source(self, seed: int, cleanup: contextlib.ExitStack) -> Source:
        raise NotImplementedError


class SoloPlayer(Player):
    def receive(self, agent: Any, experience: Chunk, actor: int, epsilon: float) -> None:
        super().receive(agent, experience, actor, epsilon)
        experience.first_stream = actor * self.config.num_envs

    def stored(self, experience: Chunk) -> dict[str, Any]:
        return experience.stored()

    def restored(self, state: dict[str, Any]) -> Chunk:
        return Chunk.restored(state)

    def _open_source(self, seed: int, cleanup: contextlib.ExitStack) -> Source:
        config = self.config
        maker = env_maker(config, self.env, config.env_kwargs)
        envs = cleanup.enter_context(contextlib.closing(EnvGroup(maker, config.num_envs)))
        return LocalSource(envs, cast(SoloActing, self), seed)


class DQNPlayer(DQNActing, SoloPlayer):
    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self._draws}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._draws = state["draws"]


class PolicyPlayer(PolicyActing, SoloPlayer):
    pass


class TeamPlayer(TeamActing, Player):
    def receive(self, agent: Any, experience: Rollout, actor: int, epsilon: float) -> None:
        super().receive(agent, experience, actor, epsilon)
        agent.observe(experience.slots)
        agent.acted_epsilon = epsilon

    def stored(self, experience: Rollout) -> dict[str, Any]:
        slots = {str(index): one.view(np.uint8) for index, one in enumerate(experience.slots)}
        return {"episodes": experience.episodes, "slots": slots}

    def restored(self, state: dict[str, Any]) -> Rollout:
        slots = [one.view(self.slot_type) for one in state["slots"].values()]
        return Rollout([Episode(*fields) for fields in state["episodes"]], slots)

    def _open_source(self, seed: int, cleanup: contextlib.ExitStack) -> Source:
        config = self.config
        kwargs = dict(config.env_kwargs)
        if isinstance(kwargs.get("seed"), int):  # Or else all actors would play the same episodes.
            kwargs["seed"] = (kwargs["seed"] + seed) % 2**30
        teams = open_teams(config, self.env, kwargs, config.num_envs, cleanup, seed)
        return TeamSource(teams, self, seed)
