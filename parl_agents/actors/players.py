"""What an actor has in place of the Agent: its way of acting, and the recipe of its environment."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np

from parl_agents.acting.base import Acting, Source
from parl_agents.acting.dqn import DQNActing
from parl_agents.acting.step_source import LocalSource, env_maker
from parl_agents.acting.team import TeamActing
from parl_agents.acting.team_source import Rollout, TeamSource, open_teams
from parl_agents.envs import EnvGroup
from parl_agents.experience import Chunk, Episode
from parl_agents.replay.episodes import slot_type
from parl_agents.seeding import Purpose, generator, seed_globals
from parl_agents.spaces import Columns


class Player(Acting):
    """It is made beside the learner, and a copy is sent to each actor."""

    source: Source

    def __init__(self, agent: Any, env: Any) -> None:
        vars(self).update({name: getattr(agent, name) for name in self.FIXED})
        self.config = agent.config
        self.env = env
        self.evaluating = contextlib.nullcontext
        # An id that the user's script has registered is unknown to a fresh process.
        self._spec = gymnasium.registry.get(env) if isinstance(env, str) else None

    def open(self, seed: int, cleanup: contextlib.ExitStack) -> None:
        """In the actor."""
        if self._spec:
            gymnasium.registry.setdefault(self._spec.id, self._spec)
        seed_globals(seed)
        self.rng, self.steps = generator(seed, Purpose.AGENT), 0
        self.source = self._open_source(seed, cleanup)

    def collect(self, policy: Callable[[Columns], Columns], epsilon: float, steps: int) -> Any:
        """In the actor. `steps` is the run's count."""
        self._policy, self.epsilon, self.steps = policy, epsilon, steps
        wanted = self.config.num_envs * getattr(self.config, "actor_steps", 1)
        return self.source.collect(wanted, lambda: False)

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


class DQNPlayer(DQNActing, Player):
    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self._draws}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._draws = state["draws"]

    def receive(self, agent: Any, experience: Chunk, actor: int, epsilon: float) -> None:
        super().receive(agent, experience, actor, epsilon)
        experience.first_stream = actor * self.config.num_envs

    def stored(self, experience: Chunk) -> dict[str, Any]:
        return dict(vars(experience))

    def restored(self, state: dict[str, Any]) -> Chunk:
        return dataclasses.replace(Chunk(**state), episodes=_episodes(state))

    def _open_source(self, seed: int, cleanup: contextlib.ExitStack) -> Source:
        config = self.config
        maker = env_maker(config, self.env, config.env_kwargs)
        envs = cleanup.enter_context(contextlib.closing(EnvGroup(maker, config.num_envs)))
        return LocalSource(envs, self, seed)


class TeamPlayer(TeamActing, Player):
    def receive(self, agent: Any, experience: Rollout, actor: int, epsilon: float) -> None:
        super().receive(agent, experience, actor, epsilon)
        agent.observe(experience.slots)
        agent.acted_epsilon = epsilon

    def stored(self, experience: Rollout) -> dict[str, Any]:
        slots = {str(index): one.view(np.uint8) for index, one in enumerate(experience.slots)}
        return {"episodes": experience.episodes, "slots": slots}

    def restored(self, state: dict[str, Any]) -> Rollout:
        slots = [one.view(slot_type(self.spaces)) for one in state["slots"].values()]
        return Rollout(_episodes(state), slots)

    def _open_source(self, seed: int, cleanup: contextlib.ExitStack) -> Source:
        config = self.config
        kwargs = dict(config.env_kwargs)
        if isinstance(kwargs.get("seed"), int):  # Or else all actors would play the same episodes.
            kwargs["seed"] = (kwargs["seed"] + seed) % 2**30
        teams = open_teams(config, self.env, kwargs, config.num_envs, cleanup, seed)
        return TeamSource(teams, self, seed)


def _episodes(state: dict[str, Any]) -> list[Episode]:
    return [Episode(*fields) for fields in state["episodes"]]
