"""COMA's Agent, which feeds the critic its steps. M is a batch's steps, N the agents."""

from typing import Any

import numpy as np

from parl_agents.agents import optimizer_state
from parl_agents.agents.team import TeamAgent
from parl_agents.algorithms import COMA
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.compile import Update
from parl_agents.compile.eager import to_array
from parl_agents.errors import UserError
from parl_agents.schedules import Schedule
from parl_agents.spaces import Columns
from parl_agents.teams.base import TeamSpaces


class COMAAgent(TeamAgent):
    """It learns on the policy: give it only episodes that were played since its last update."""

    def __init__(
        self,
        algorithm: COMA,
        spaces: TeamSpaces,
        *,
        epsilon: float | Schedule = Schedule(0.5, 0.01, 100_000),  # noqa: B008 (frozen)
        compile: bool = True,
        **options: Any,
    ) -> None:
        if not isinstance(algorithm, COMA):
            raise UserError(f"COMAAgent needs COMA, not {algorithm!r}. The others take TeamAgent.")
        super().__init__(algorithm, spaces, epsilon=epsilon, compile=compile, **options)
        self._critic_update = Update(algorithm.critic_algorithm, compile)

    def state_dict(self) -> dict[str, Any]:
        critic_optimizer = optimizer_state.of(self.alg.critic_algorithm)
        return super().state_dict() | {"critic_optimizer": critic_optimizer}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        optimizer_state.restore(self.alg.critic_algorithm, state["critic_optimizer"])

    def _learn(self, batch: Columns) -> dict[str, Any]:
        def critic_targets(columns: Tensors) -> Tensors:
            return self.alg.critic_targets(self.alg.prepare(columns))

        steps = self._update.eagerly(batch, critic_targets)
        q, statistics = self._fit_critic(steps, batch["widths"])
        epsilon = np.array([self.acted_epsilon], np.float32)
        outputs = super()._learn(batch | {"q": q, "epsilon": epsilon})
        return outputs | statistics | {"agent_grad_norm": outputs.get("grad_norm", 0.0)}

    def _fit_critic(
        self, steps: Columns, widths: np.ndarray
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """One step for each time, the last first. Returns the values [M, N, A] that each met."""
        agents, counts = self.spaces.n_agents, widths[1:] * self.spaces.n_agents
        # Every time is padded to the whole batch, so that one compiled graph serves them all.
        is_real = np.arange(widths[0] * agents) < counts[:, None]  # [T, B * N]
        rows = is_real.cumsum().reshape(is_real.shape) - 1
        flat = {name: values.reshape(-1, *values.shape[2:]) for name, values in steps.items()}
        inputs = flat.pop("inputs")  # Too large to copy whole.
        timed = {name: values[rows] for name, values in flat.items()}
        timed["weight"] = (is_real / counts[:, None]).astype(np.float32)
        q = np.empty((*is_real.shape, self.spaces.n_actions), np.float32)
        losses, norms = np.empty((2, len(counts)))
        for time in reversed(range(len(counts))):
            columns = {name: array[time] for name, array in timed.items()}
            columns["inputs"] = inputs.take(rows[time], axis=0)
            outputs = self._critic_update(columns, follows=time < len(counts) - 1)
            q[time], losses[time], norms[time] = (
                to_array(outputs.get(name, 0.0)) for name in ("q", "loss", "grad_norm")
            )
        self.alg.unsynced_updates += len(counts)
        taken = np.take_along_axis(q, timed["action"][..., None], axis=2)[..., 0]
        per_row = {
            "td_error_abs": np.abs(taken - timed["target"]),
            "q_taken_mean": taken,
            "target_mean": timed["target"],
        }
        statistics = {name: (v * timed["weight"]).sum(axis=1) for name, v in per_row.items()}
        statistics |= {"critic_loss": losses, "critic_grad_norm": norms}
        return q[is_real].reshape(-1, agents, q.shape[2]), statistics
