"""What every learner keeps: its counts, its experience, and the record of its updates."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from parl_agents.compile.eager import to_array, to_floats
from parl_agents.errors import NonFiniteError
from parl_agents.schedules import Schedule
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import RunConfig

if TYPE_CHECKING:
    from parl_agents.agents.base import Agent


class Learner:
    def __init__(self, agent: "Agent", replay: Any, config: RunConfig) -> None:
        self.agent = agent
        self.replay = replay
        self.steps = self.episodes = 0
        self.dropped: dict[str, int] = {}  # Counts of what was not learned, where that can happen.
        self._lr = config.lr_end and Schedule(config.lr, config.lr_end, config.lr_decay_steps)
        self._paddle_seeds = Seeds(config.seed, Purpose.PADDLE)
        self._losses: list[Any] = []  # Of the updates since the last statistics.
        self._outputs: dict[str, Any] = {}  # Of the latest update.

    def observe(self, chunk: Any) -> None:
        """Store what a source collected, and make the updates that are due."""
        raise NotImplementedError

    def steps_until_update(self) -> int:
        return 1

    def why_idle(self) -> str:
        """Why a short run makes no update."""
        raise NotImplementedError

    def statistics(self) -> dict[str, float]:
        """The mean loss since the last call, and the means of the latest update's outputs."""
        self.require_finite()
        row = {} if self.agent.ON_POLICY else {"epsilon": self.agent.epsilon}
        if self._losses:
            row |= self.latest_outputs() | {"loss": math.fsum(self._losses) / len(self._losses)}
            row |= {"lr": self.agent.alg.lr} if self._lr else {}
            self._losses = []
        return row | self.dropped

    def latest_outputs(self) -> dict[str, float]:
        """The means of the latest update's named outputs."""
        return {name: float(np.mean(to_array(value))) for name, value in self._outputs.items()}

    def require_finite(self) -> None:
        """Reads the losses back from the device, so it is called only at log points and saves."""
        self._losses = to_floats(self._losses)
        norm = float(to_array(self._outputs.get("grad_norm", 0.0)))
        faults = [(i, "loss", x) for i, x in enumerate(self._losses) if not math.isfinite(x)]
        if faults or not math.isfinite(norm):
            index, what, value = faults[0] if faults else (len(self._losses) - 1, "gradient", norm)
            update = self.agent.alg.updates - len(self._losses) + index + 1
            raise NonFiniteError(
                f"The {what} became {value} at update {update:,}, before step {self.steps:,}. "
                "Lower lr, scale the rewards and observations, or check your own loss."
            )

    def state_dict(self) -> dict[str, Any]:
        self.require_finite()
        return {
            "replay": self.replay.state_dict(),
            "steps": self.steps,
            "episodes": self.episodes,
            "losses": self._losses,
            "outputs": self.latest_outputs(),
            **self.dropped,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self.steps, self.episodes = state["steps"], state["episodes"]
        self._losses, self._outputs = state["losses"], state["outputs"]
        self.dropped = {name: state[name] for name in self.dropped}

    def _before_updates(self) -> None:
        if self._lr:
            self.agent.alg.lr = self._lr(self.steps)
        # Dropout draws from Paddle's generator, whose state cannot be saved without a pickle.
        paddle.seed(self._paddle_seeds[self.steps])
