"""When the actor-critics update."""

import statistics
from typing import Any

from parl_agents.acting.team_source import Rollout
from parl_agents.actors.workers import Gradients
from parl_agents.agents.on_policy import OnPolicyAgent
from parl_agents.agents.team_policy import TeamPolicyAgent
from parl_agents.experience import Chunk
from parl_agents.experience.trajectories import from_chunks
from parl_agents.replay import EpisodeBuffer
from parl_agents.schedules import Schedule
from parl_agents.settings.policy_schema import A3CConfig, IPPOConfig, PolicyConfig
from parl_agents.spaces import joined
from parl_agents.training.learner import Learner


class Unlearned(list[Chunk]):
    """The chunks since the last update."""

    def state_dict(self) -> dict[str, Any]:
        return {"chunks": {str(index): chunk.stored() for index, chunk in enumerate(self)}}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self[:] = map(Chunk.restored, state["chunks"].values())


class OnPolicyLearner(Learner):
    agent: OnPolicyAgent

    def __init__(self, agent: OnPolicyAgent, unlearned: Any, config: PolicyConfig) -> None:
        super().__init__(agent, unlearned, config)
        self._schedules = {
            name: Schedule(getattr(config, name), end, config.decay_steps)
            for name in ("entropy_weight", "clip")
            if (end := getattr(config, f"{name}_end", None)) is not None
        }

    def _before_updates(self) -> None:
        super()._before_updates()
        for name, schedule in self._schedules.items():
            setattr(self.agent.alg, name, schedule(self.steps))

    def _record(self, losses: list[Any], outputs: dict[str, Any]) -> None:
        self._losses += losses
        self._outputs = outputs


class RolloutLearner(OnPolicyLearner):
    """A2C and PPO: learn once all streams together have made a rollout's steps."""

    def __init__(self, agent: OnPolicyAgent, config: PolicyConfig) -> None:
        super().__init__(agent, Unlearned(), config)
        self._config = config
        self._rows = config.rollout_steps * config.streams
        self._waiting = 0
        self.dropped = {"skipped_steps": 0} if config.sessions else {}

    def steps_until_update(self) -> int:
        return self._rows - self._waiting

    def observe(self, chunk: Chunk) -> None:
        self.steps += chunk.steps
        self.episodes += len(chunk.episodes)
        if chunk.is_behind:
            self.dropped["skipped_steps"] += chunk.steps
            return
        self.replay.append(chunk)
        self._waiting += chunk.steps
        if self._waiting >= self._rows:
            steps = from_chunks(self.replay, self._config.clip_rewards)
            self.replay.clear()
            self._waiting = 0
            self._before_updates()
            self._record(*self.agent.update_on(steps))

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._waiting = sum(chunk.steps for chunk in self.replay)

    def why_idle(self) -> str:
        return f"a rollout has {self._rows:,} steps"


class EpisodeLearner(OnPolicyLearner):
    """IPPO and MAPPO: learn once each copy of the environment has played an episode."""

    agent: TeamPolicyAgent

    def __init__(self, agent: TeamPolicyAgent, config: IPPOConfig) -> None:
        unlearned = EpisodeBuffer(agent.spaces, config.streams, config.seed)
        unlearned.slot_type = agent.slot_type
        super().__init__(agent, unlearned, config)

    def observe(self, chunk: Rollout) -> None:
        for slots in chunk.slots:
            self.replay.add(slots)
        self.steps += chunk.steps
        self.episodes += len(chunk.episodes)
        if len(self.replay) == self.replay.capacity:
            self._before_updates()
            self._record(*self.agent.update_from(self.replay.take_all()))

    def why_idle(self) -> str:
        return f"it needs {self.replay.capacity:,} episodes, and played {self.episodes:,}"


class AsyncLearner(OnPolicyLearner):
    """A3C: apply each gradient as it arrives, or drop it if it is too old.

    A live session takes no gradient, since it must not stop acting. Its rollout comes instead.
    """

    def __init__(self, agent: OnPolicyAgent, config: A3CConfig) -> None:
        super().__init__(agent, Unlearned(), config)
        self.dropped = {"dropped_gradients": 0}
        self._config = config
        self._ages: list[int] = []  # Since the last statistics.
        self._rollouts: dict[int, list[Chunk]] = {}  # By session, until they are whole.

    def observe(self, chunk: Gradients | Chunk) -> None:
        self.steps += chunk.steps
        self.episodes += len(chunk.episodes)
        self._before_updates()
        if isinstance(chunk, Chunk):
            self._take_rollout(chunk)
        else:
            self._take_gradients(chunk)

    def state_dict(self) -> dict[str, Any]:
        self.replay[:] = [chunk for rollout in self._rollouts.values() for chunk in rollout]
        return super().state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        for chunk in self.replay:
            self._rollouts.setdefault(chunk.first_stream, []).append(chunk)

    def statistics(self) -> dict[str, float]:
        """`staleness` is the updates between reading the weights and applying the gradient."""
        ages, self._ages = self._ages, []
        row = {"staleness": statistics.fmean(ages), "max_staleness": max(ages)} if ages else {}
        return super().statistics() | row

    def why_idle(self) -> str:
        return f"a worker's rollout has {self._config.rollout_steps:,} steps"

    def _take_gradients(self, gradients: Gradients) -> None:
        for one in gradients:
            if self._admits(one.version):
                outputs = one.outputs | self.agent.apply_gradient(one.gradient)
                self._record([outputs["loss"]], outputs)
        if seen := [one.seen for one in gradients if one.seen]:
            for steps in seen:
                self.agent.observe_rewards(steps)
            self.agent.observe_inputs(joined([steps.inputs for steps in seen]))

    def _take_rollout(self, chunk: Chunk) -> None:
        rollout = self._rollouts.setdefault(chunk.first_stream, [])
        rollout.append(chunk)
        if sum(part.steps for part in rollout) >= self._config.rollout_steps:
            del self._rollouts[chunk.first_stream]
            if self._admits(int(rollout[0].extras["version"].min()), chunk.is_behind):
                steps = from_chunks(rollout, self._config.clip_rewards)
                self._record(*self.agent.update_on(steps))

    def _admits(self, version: int, is_behind: bool = False) -> bool:
        self._ages.append(age := self.agent.alg.updates - version)
        drops = is_behind or age > self._config.staleness_limit
        self.dropped["dropped_gradients"] += drops
        return not drops
