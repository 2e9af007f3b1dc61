"""The Agent of a team. K is the copies of the environment, N the agents, A the actions."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from parl_agents.acting.team import TeamActing
from parl_agents.agents.base import Agent
from parl_agents.agents.host import keep_freed_memory, one_blas_thread
from parl_agents.algorithms import COMA, Algorithm
from parl_agents.algorithms.team import TeamAlgorithm
from parl_agents.compile import Function, Update
from parl_agents.errors import UserError
from parl_agents.models.agent_network import AgentInputs, memory_size
from parl_agents.replay import EpisodeBuffer
from parl_agents.schedules import Schedule
from parl_agents.spaces import Columns
from parl_agents.teams.base import TeamSpaces


class BaseTeamAgent(TeamActing, Agent):
    """Acts for all agents of all copies in one call.

    The network's inputs are an observation, then the agent's last action and its number, each
    one-hot unless it is turned off.
    """

    FAMILY = "teams"
    spaces: TeamSpaces

    def __init__(
        self,
        algorithm: Algorithm,
        spaces: TeamSpaces,
        memory: int,
        *,
        epsilon: float | Schedule,
        obs_last_action: bool = True,
        obs_agent_id: bool = True,
        normalize_observations: bool = False,
        compile: bool = True,
        seed: int | None = None,
    ) -> None:
        algorithm.preprocess = AgentInputs(
            spaces, obs_last_action, obs_agent_id, normalize_observations
        )
        super().__init__(algorithm, seed, epsilon)
        self.spaces = spaces
        self._one_hots = list(algorithm.preprocess.one_hots)
        self._memory_size = memory
        self._normalizes = normalize_observations
        self._policy: Function = Function(algorithm.policy, algorithm.model, "Acting", compile)
        self._carried: Columns = {}
        self.acted_epsilon = self.epsilon
        keep_freed_memory()

    def sample(self, obs: Any, mask: Any = None) -> np.ndarray:
        """Exploring actions [N] for observations [N, O], or [K, N] for [K, N, O]."""
        actions = self._answer(obs, mask, self.epsilon)
        self.steps += actions.size // self.spaces.n_agents
        return actions

    def predict(self, obs: Any, mask: Any = None) -> np.ndarray:
        """The greedy actions. `mask` [N, A] or [K, N, A] flags the legal ones."""
        return self._answer(obs, mask, None)

    def reset(self) -> None:
        """Clear the agents' memory and last actions. Call it when an episode starts."""
        self._carried = {}

    def _answer(self, obs: Any, mask: Any, epsilon: float | None) -> np.ndarray:
        obs, mask, shape = self._checked(obs, mask)
        with self.evaluating():
            return self._act(self._carried, obs, mask, epsilon, self.rng).reshape(shape[:-1])

    def _checked(self, obs: Any, mask: Any) -> tuple[np.ndarray, np.ndarray, tuple[int, ...]]:
        agents, size, actions = self.spaces.n_agents, self.spaces.obs_size, self.spaces.n_actions
        obs = np.asarray(obs, np.float32)
        if obs.ndim > 3 or obs.shape[-2:] != (agents, size) or not np.isfinite(obs).all():
            raise UserError(
                f"Expected finite observations of shape [{agents}, {size}] or "
                f"[copies, {agents}, {size}], and got the shape {list(obs.shape)}."
            )
        needed = (*obs.shape[:-1], actions)
        mask = np.ones(needed, bool) if mask is None else np.asarray(mask, bool)
        if mask.shape != needed or not mask.any(axis=-1).all():
            raise UserError(
                f"The mask needs the shape {list(needed)}, and an action for each agent."
            )
        self._carried = self._carried or self.example_inputs(obs.size // size)
        if self._carried["obs"].size != obs.size:
            raise UserError("The number of copies changed. Call agent.reset() first.")
        return obs.reshape(-1, agents, size), mask.reshape(-1, agents, actions), obs.shape


class TeamAgent(BaseTeamAgent):
    """Learns from whole episodes in a buffer. `epsilon` is a number, or a schedule over the team's
    steps. The further keywords are those of `BaseTeamAgent`.
    """

    def __init__(
        self,
        algorithm: TeamAlgorithm,
        spaces: TeamSpaces,
        *,
        epsilon: float | Schedule = Schedule(1.0, 0.05, 50_000),  # noqa: B008 (frozen)
        **options: Any,
    ) -> None:
        if not isinstance(algorithm, TeamAlgorithm):
            raise UserError(f"TeamAgent needs IQL, VDN, QMIX, QTRAN or COMA, not {algorithm!r}.")
        if isinstance(algorithm, COMA) and type(self) is TeamAgent:
            raise UserError("COMA has an Agent of its own: COMAAgent(algorithm, spaces).")
        memory = memory_size(algorithm.model)
        super().__init__(algorithm, spaces, memory, epsilon=epsilon, **options)
        self.policy_outputs = ["action", "q"] + ["next_memory"] * bool(memory)
        self._update = Update(algorithm, enabled=False)  # Each batch has a shape of its own.

    def q_values(self, obs: Any) -> np.ndarray:
        """Each agent's action values, or COMA's logits. The agents' memory does not move."""
        obs, mask, shape = self._checked(obs, None)
        columns = self._carried | {"obs": obs.reshape(-1, shape[-1])}
        columns["mask"] = mask.reshape(len(columns["obs"]), -1)
        return self._policy(columns)["q"].reshape(*shape[:-1], -1).copy()

    def probe(self) -> np.ndarray:
        """One team's values for empty observations, eagerly, so that it leaves no trace."""
        with self.evaluating():
            return self._policy.eagerly(self.example_inputs(self.spaces.n_agents))["q"]

    def observe(self, episodes: Sequence[np.ndarray]) -> None:
        for name in ("obs", "state") if self._normalizes else ():
            seen = np.concatenate([slots[name] for slots in episodes])
            getattr(self.alg.preprocess, name).observe(seen)

    def learn(self, batch: Columns) -> float:
        """One update on a batch from `EpisodeBuffer.sample`; returns the loss."""
        return self._finite_loss(self.update(batch))

    def learn_from(self, replay: EpisodeBuffer, batch_size: int = 32, updates: int = 1) -> float:
        """Updates on batches of `batch_size` episodes; returns the last loss."""
        return [self.learn(replay.sample(batch_size)) for _ in range(updates)][-1]

    def update(self, batch: Columns) -> dict[str, Any]:
        """One update. Returns its named outputs, left on the learner's device."""
        with one_blas_thread(), self.in_mode(training=True):
            outputs = self._learn(batch)
        self.alg.updates += 1
        if share := self.alg.target_share():
            self.sync_target(share)
        return outputs

    def _learn(self, batch: Columns) -> dict[str, Any]:
        return self._update.step_eagerly(self._call_learn, batch, copy=False)
