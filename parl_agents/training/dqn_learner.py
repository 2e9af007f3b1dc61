"""When the DQN family stores, updates and syncs."""

import math
from typing import Any

import numpy as np
import paddle

from parl_agents.agents.dqn import DQNAgent
from parl_agents.compile.eager import to_array, to_floats
from parl_agents.errors import NonFiniteError
from parl_agents.experience import Chunk
from parl_agents.replay import ReplayBuffer
from parl_agents.schedules import Schedule, crossings, distance_to_next
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import DQNConfig


class DQNLearner:
    """It acts on step counts alone, so how experience is cut into chunks changes nothing."""

    def __init__(self, agent: DQNAgent, config: DQNConfig) -> None:
        self.agent = agent
        self.replay = ReplayBuffer(
            config.buffer_size,
            n_step=config.n_step,
            prioritized=config.prioritized,
            priority_alpha=config.priority_alpha,
            frame_stack=config.frame_stack,
            sequence_length=config.sequence_length * config.recurrent,
            burn_in=config.burn_in * config.recurrent,
            streams=config.num_envs,
            seed=config.seed,
        )
        self.steps = self.episodes = 0
        self._config = config
        self._lr = Schedule(config.lr, config.lr_end or config.lr, config.lr_decay_steps)
        self._beta = Schedule(config.priority_beta, 1.0, config.priority_beta_steps)
        self._paddle_seeds = Seeds(config.seed, Purpose.PADDLE)
        self._losses: list[Any] = []  # Of the updates since the last statistics.
        self._outputs: dict[str, Any] = {}  # Of the latest update.

    def steps_until_update(self) -> int:
        idle = max(0, self._config.learning_starts - 1 - self.steps)
        return idle + distance_to_next(self._config.train_every_steps, self.steps + idle)

    def observe(self, chunk: Chunk) -> None:
        config, steps, episodes = self._config, self.steps, self.episodes
        if config.clip_rewards:
            chunk.reward = chunk.reward.clip(-1, 1)
        self.replay.add(chunk)
        self.steps += chunk.age.size
        self.episodes += len(chunk.episodes)
        due = crossings(config.target_sync_steps, steps, self.steps)
        if due or crossings(config.target_sync_episodes, episodes, self.episodes):
            self.agent.sync_target()
        since = max(steps, config.learning_starts - 1)
        if (rounds := crossings(config.train_every_steps, since, self.steps)) > 0:
            self._update(rounds * config.updates_per_train)

    def statistics(self) -> dict[str, float]:
        """The mean loss since the last call, and the means of the latest update's outputs."""
        self.require_finite()
        row = {"epsilon": self.agent.epsilon}
        if self._losses:
            row |= self._output_means() | {"loss": math.fsum(self._losses) / len(self._losses)}
            row |= {"lr": self.agent.alg.lr} if self._config.lr_end else {}
            self._losses = []
        return row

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
            "outputs": self._output_means(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.replay.load_state_dict(state["replay"])
        self.steps, self.episodes = state["steps"], state["episodes"]
        self._losses, self._outputs = state["losses"], state["outputs"]

    def _update(self, updates: int) -> None:
        if self._config.lr_end:
            self.agent.alg.lr = self._lr(self.steps)
        self.replay.priority_beta = self._beta(self.steps)
        # Dropout draws from Paddle's generator, whose state cannot be saved without a pickle.
        paddle.seed(self._paddle_seeds[self.steps])
        losses, self._outputs = self.agent.update_from(
            self.replay, self._config.batch_size, updates
        )
        self._losses += losses

    def _output_means(self) -> dict[str, float]:
        return {name: float(np.mean(to_array(value))) for name, value in self._outputs.items()}
