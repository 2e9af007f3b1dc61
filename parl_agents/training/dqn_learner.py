"""When the DQN family stores, updates and syncs."""

from parl_agents.agents.dqn import DQNAgent
from parl_agents.experience import Chunk
from parl_agents.replay import ReplayBuffer
from parl_agents.schedules import Schedule, crossings, distance_to_next
from parl_agents.settings.schema import DQNConfig
from parl_agents.training.learner import Learner


class DQNLearner(Learner):
    """It acts on step counts alone, so how experience is cut into chunks changes nothing."""

    agent: DQNAgent

    def __init__(self, agent: DQNAgent, config: DQNConfig) -> None:
        replay = ReplayBuffer(
            config.buffer_size,
            n_step=config.n_step,
            prioritized=config.prioritized,
            priority_alpha=config.priority_alpha,
            frame_stack=config.frame_stack,
            sequence_length=config.sequence_length * config.recurrent,
            burn_in=config.burn_in * config.recurrent,
            streams=config.streams,
            seed=config.seed,
        )
        super().__init__(agent, replay, config)
        self._config = config
        self.dropped = {"skipped_updates": 0} if config.sessions else {}
        self._beta = Schedule(config.priority_beta, 1.0, config.priority_beta_steps)

    def steps_until_update(self) -> int:
        idle = max(0, self._config.learning_starts - 1 - self.steps)
        return idle + distance_to_next(self._config.train_every_steps, self.steps + idle)

    def observe(self, chunk: Chunk) -> None:
        config, steps, episodes = self._config, self.steps, self.episodes
        if config.clip_rewards:
            chunk.reward = chunk.reward.clip(-1, 1)
        self.replay.add(chunk)
        self.steps += chunk.steps
        self.episodes += len(chunk.episodes)
        due = crossings(config.target_sync_steps, steps, self.steps)
        if due or crossings(config.target_sync_episodes, episodes, self.episodes):
            self.agent.sync_target()
        since = max(steps, config.learning_starts - 1)
        if (rounds := crossings(config.train_every_steps, since, self.steps)) > 0:
            if chunk.is_behind:
                self.dropped["skipped_updates"] += rounds * config.updates_per_train
            else:
                self._update(rounds * config.updates_per_train)

    def why_idle(self) -> str:
        return f"learning_starts is {self._config.learning_starts:,}"

    def _update(self, updates: int) -> None:
        self._before_updates()
        self.replay.priority_beta = self._beta(self.steps)
        losses, self._outputs = self.agent.update_from(
            self.replay, self._config.batch_size, updates
        )
        self._losses += losses
