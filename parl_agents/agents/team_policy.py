"""The Agent of IPPO and MAPPO."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np

from parl_agents.agents.on_policy import OnPolicyAgent
from parl_agents.agents.team import BaseTeamAgent
from parl_agents.algorithms import IPPO, MAPPO
from parl_agents.errors import UserError
from parl_agents.experience.trajectories import Shared, from_episodes
from parl_agents.spaces import Columns
from parl_agents.teams.base import TeamSpaces


class TeamPolicyAgent(OnPolicyAgent, BaseTeamAgent):
    """Learns from the episodes that it has just played. Without `common_reward`, each agent learns
    from its own reward. The further keywords are those of `TeamAgent`, but for `epsilon`.
    """

    def __init__(
        self,
        algorithm: IPPO,
        spaces: TeamSpaces,
        *,
        common_reward: bool = True,
        normalize_rewards: bool = False,
        compile: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(algorithm, IPPO):
            raise UserError(f"TeamPolicyAgent needs IPPO or MAPPO, not {algorithm!r}.")
        memory = getattr(algorithm.model, "state_size", 0)
        super().__init__(algorithm, spaces, memory, epsilon=0.0, compile=compile, **options)
        self.policy_outputs = ["action", "probabilities"] + ["next_memory"] * bool(memory)
        self.note_shapes = {"log_prob": ()} | ({"memory": (memory,)} if memory else {})
        self.note_shapes |= {} if common_reward else {"own_reward": ()}
        self._read = [*self.example_inputs(0)] + ["team_state"] * isinstance(algorithm, MAPPO)
        self._set_up_learning(normalize_rewards, compile)

    def learn(self, episodes: Sequence[Any]) -> float:
        """Learn from what `rollout` has just returned; returns the last loss."""
        slots = [getattr(episode, "slots", episode) for episode in episodes]
        if not slots or any(getattr(one, "dtype", None) != self.slot_type for one in slots):
            raise UserError("learn() takes the episodes that rollout() played with this agent.")
        return self._finite_loss(self.update_from(slots)[1])

    def update_from(self, episodes: Sequence[np.ndarray]) -> tuple[list[Any], dict[str, Any]]:
        return self.update_on(from_episodes(episodes, self._read))

    def observe(self, episodes: Sequence[np.ndarray]) -> None:
        """The statistics wait until the episodes have been learned."""

    def observe_inputs(self, inputs: Columns) -> None:
        if self._normalizes:
            self.alg.preprocess.obs.observe(inputs["obs"])
            if "team_state" in inputs:
                self.alg.preprocess.state.observe(cast(Shared, inputs["team_state"]).rows)

    def probe(self) -> np.ndarray:
        columns = self.example_inputs(self.spaces.n_agents)
        state = np.zeros((self.spaces.n_agents, self.spaces.state_size), np.float32)
        with self.evaluating():
            self._values.eagerly(columns | {"team_state": state})
            return self._policy.eagerly(columns)["probabilities"]
