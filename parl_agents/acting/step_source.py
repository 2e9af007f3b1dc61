"""Experience from environments in this process."""

import array
from collections.abc import Callable
from typing import Any

import numpy as np

from parl_agents.acting.base import Source
from parl_agents.acting.dqn import DQNActing
from parl_agents.console import say
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.errors import NonFiniteError
from parl_agents.experience import Chunk, Episode
from parl_agents.seeding import Purpose, Seeds, borrowed_globals, global_state, set_global_state
from parl_agents.settings.schema import DQNConfig
from parl_agents.spaces import Columns

_CHUNK_BYTES = 1 << 24


def env_maker(config: DQNConfig, env: Any, kwargs: dict[str, Any]) -> EnvMaker:
    return EnvMaker(env, kwargs, config.frame_stack, config.max_episode_steps)


class LocalSource(Source):
    """Each copy's running episode is kept as its reset seed and its actions, which rebuild it."""

    def __init__(self, envs: EnvGroup, agent: DQNActing, seed: int) -> None:
        self.envs = envs
        self._agent = agent
        self._seeds = Seeds(seed, Purpose.TRAINING_EPISODES)
        self._episodes_started = 0
        self._told = False
        self._obs = envs.spaces.example(len(envs))
        self._state = np.zeros((len(envs), agent.state_size), np.float32)
        self._reset_seeds = [0] * len(envs)
        self._actions = [array.array("i") for _ in envs.envs]
        self._totals = [0.0] * len(envs)
        self._rounds_per_chunk = 1 + _CHUNK_BYTES // sum(c.nbytes for c in self._obs.values())

    def start(self) -> None:
        for copy in range(len(self.envs)):
            self._start_episode(copy)

    def collect(self, steps: int, should_stop: Callable[[], bool]) -> Chunk:
        """Step all copies until they have made `steps`, the chunk is large, or it must stop."""
        records = []
        finished: list[Episode] = []
        with self._agent.evaluating():
            for _ in range(min(-(-steps // len(self.envs)), self._rounds_per_chunk)):
                records.append(self._step(finished))
                if should_stop():
                    break
        obs, state, action, reward, terminated, next_obs, age = zip(*records, strict=True)
        return Chunk(
            obs=self._newest_frames(obs),
            action=np.array(action),
            reward=np.array(reward, np.float32),
            terminated=np.array(terminated),
            next_obs=self._newest_frames(next_obs),
            age=np.array(age),
            extras={"state": np.array(state)} if self._agent.state_size else {},
            episodes=finished,
        )

    def example_slot(self) -> tuple[Columns, Columns]:
        """One step's observation and extras, as chunks will hold them."""
        observation = {k: v[0, 0] for k, v in self._newest_frames([self._obs]).items()}
        return observation, {"state": self._state[0]} if self._agent.state_size else {}

    def rebuild(self) -> None:
        """Bring each copy back to where it was or, failing that, start it afresh."""
        with borrowed_globals(0):
            lost = [copy for copy in range(len(self.envs)) if not self._replay_episode(copy)]
        for copy in lost:
            self._start_episode(copy)
        if lost and not self._told:
            self._told = True
            say(
                "The environment does not repeat itself from its reset seed, so a running episode "
                "starts afresh after a resume or, if it is one object, after a progress check."
            )

    def state_dict(self) -> dict[str, Any]:
        return {
            "episodes_started": self._episodes_started,
            "obs": self._obs,
            "state": self._state,
            "reset_seeds": self._reset_seeds,
            "actions": np.concatenate(self._actions, dtype=np.int32),
            "ages": list(map(len, self._actions)),
            "totals": self._totals,
            "global_generators": global_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._episodes_started = state["episodes_started"]
        self._obs = {name: state["obs"][name] for name in self._obs}
        self._state, self._reset_seeds = state["state"], state["reset_seeds"]
        parts = np.split(state["actions"], np.cumsum(state["ages"])[:-1])
        self._actions = [array.array("i", part.tolist()) for part in parts]
        self._totals = state["totals"]
        set_global_state(state["global_generators"])
        self.rebuild()

    def _step(self, finished: list[Episode]) -> tuple[Any, ...]:
        obs, state, ages = self._obs, self._state, list(map(len, self._actions))
        chosen, next_state = self._agent.act(obs, state, explore=True)
        actions = chosen.tolist()
        try:
            step = self.envs.step(actions)
        except NonFiniteError as error:
            raise NonFiniteError(f"{error} That was near step {self._agent.steps:,}.") from None
        self._obs = {k: v.copy() for k, v in step.obs.items()} if True in step.ended else step.obs
        self._state = state if next_state is None else next_state
        for copy, reward in enumerate(step.reward):
            self._totals[copy] += reward
            self._actions[copy].append(actions[copy])
            if step.ended[copy]:
                finished.append(Episode(self._totals[copy], ages[copy] + 1))
                self._start_episode(copy)
        return obs, state, actions, step.reward, step.terminated, step.obs, ages

    def _start_episode(self, copy: int) -> None:
        self._reset_seeds[copy] = self._seeds[self._episodes_started]
        self._episodes_started += 1
        self._actions[copy], self._totals[copy] = array.array("i"), 0.0
        self._state[copy] = 0
        for name, row in self.envs.reset(copy, self._reset_seeds[copy]).items():
            self._obs[name][copy] = row[0]

    def _replay_episode(self, copy: int) -> bool:
        obs, total = self.envs.reset(copy, self._reset_seeds[copy]), 0.0
        for action in self._actions[copy]:
            if "mask" in obs and not obs["mask"][0, action - self.envs.spaces.first_action]:
                return False
            obs, (reward,), _, (ended,) = self.envs.step([action], [copy])
            total += reward
            if ended:
                return False
        same_obs = all(np.array_equal(row[0], self._obs[name][copy]) for name, row in obs.items())
        return same_obs and total == self._totals[copy]

    def _newest_frames(self, steps: Any) -> Columns:
        stacked = self.envs.maker.frame_stack > 1
        return {
            name: np.array(
                [obs[name][:, -1] if stacked and name != "mask" else obs[name] for obs in steps]
            )
            for name in self._obs
        }
