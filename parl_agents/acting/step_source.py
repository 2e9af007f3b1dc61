"""Experience from environments in this process."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from parl_agents.acting.base import Source
from parl_agents.acting.solo import SoloActing
from parl_agents.console import say
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.errors import NonFiniteError
from parl_agents.experience import Chunk, Episode
from parl_agents.seeding import Purpose, Seeds, borrowed_globals, global_state, set_global_state
from parl_agents.settings.schema import RunConfig
from parl_agents.spaces import Columns

_CHUNK_BYTES = 1 << 24


def env_maker(config: RunConfig, env: Any, kwargs: dict[str, Any]) -> EnvMaker:
    if config.prices and env == config.env and "prices" not in kwargs:
        kwargs = {"prices": config.prices, "prices_checksum": config.prices_checksum, **kwargs}
    return EnvMaker(env, kwargs, config.frame_stack, config.max_episode_steps)


def kept_frames(agent: SoloActing, frame_stack: int, steps: Sequence[Columns]) -> Columns:
    """Several steps' observations [N, ...] as a chunk holds them, [T, N, ...]."""
    cuts = frame_stack > 1 and not agent.ON_POLICY  # Replay stacks them again by itself.
    return {
        name: np.array(
            [obs[name][:, -1] if cuts and name != "mask" else obs[name] for obs in steps]
        )
        for name in steps[0]
    }


def example_slot(agent: SoloActing, frame_stack: int) -> tuple[Columns, Columns]:
    """One step's observation and extras, as replay will hold them."""
    frames = kept_frames(agent, frame_stack, [agent.spaces.example(1)])
    state = {"state": np.zeros(agent.state_size, np.float32)} if agent.state_size else {}
    return {name: column[0, 0] for name, column in frames.items()}, state


def made_up_chunk(agent: SoloActing, frame_stack: int, steps: int) -> Chunk:
    """An episode that took no step of any environment, for a rehearsal."""
    rng, obs = np.random.default_rng(0), agent.spaces.example(steps)
    obs = {k: rng.random(v.shape, np.float32) if v.dtype.kind == "f" else v for k, v in obs.items()}
    action = np.array([agent.spaces.any_action()] * steps)
    notes = {"log_prob": np.zeros(steps, np.float32)} if agent.ON_POLICY else {}
    for name in ("state", "next_state")[: 1 + agent.ON_POLICY] if agent.state_size else ():
        notes[name] = np.zeros((steps, agent.state_size), np.float32)
    frames = {k: v.swapaxes(0, 1) for k, v in kept_frames(agent, frame_stack, [obs]).items()}
    extras = {name: note[:, None] for name, note in notes.items()}
    reward, age = rng.random((steps, 1), np.float32), np.arange(steps)[:, None]
    return Chunk(frames, action[:, None], reward, age == steps - 1, frames, age, extras)


class LocalSource(Source):
    """Each copy's running episode is kept as its reset seed and its actions, which rebuild it."""

    def __init__(self, envs: EnvGroup, agent: SoloActing, seed: int) -> None:
        self.envs = envs
        self._agent = agent
        self._seeds = Seeds(seed, Purpose.TRAINING_EPISODES)
        self._episodes_started = 0
        self._told = False
        self._obs = envs.spaces.example(len(envs))
        self._state = np.zeros((len(envs), agent.state_size), np.float32)
        self._reset_seeds = [0] * len(envs)
        self._action = envs.spaces.any_action()
        self._actions = [bytearray() for _ in envs.envs]
        self._ages = [0] * len(envs)
        self._totals = [0.0] * len(envs)
        self._rounds_per_chunk = 1 + _CHUNK_BYTES // sum(c.nbytes for c in self._obs.values())
        if agent.ON_POLICY:  # A rollout is in memory as a whole anyway.
            self._rounds_per_chunk = sys.maxsize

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
        obs, extras, action, reward, terminated, next_obs, age = zip(*records, strict=True)
        frames = (self._agent, self.envs.maker.frame_stack)
        return Chunk(
            obs=kept_frames(*frames, obs),
            action=np.array(action),
            reward=np.array(reward, np.float32),
            terminated=np.array(terminated),
            next_obs=kept_frames(*frames, next_obs),
            age=np.array(age),
            extras={name: np.array([step[name] for step in extras]) for name in extras[0]},
            episodes=finished,
        )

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
            "actions": np.frombuffer(b"".join(self._actions), self._action.dtype),
            "ages": self._ages,
            "totals": self._totals,
            "global_generators": global_state(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._episodes_started = state["episodes_started"]
        self._obs = {name: state["obs"][name] for name in self._obs}
        self._state, self._reset_seeds = state["state"], state["reset_seeds"]
        actions = state["actions"].astype(self._action.dtype).reshape(-1, self._action.size)
        parts = np.split(actions, np.cumsum(state["ages"])[:-1])
        self._actions = [bytearray(part.tobytes()) for part in parts]
        self._ages, self._totals = state["ages"], state["totals"]
        set_global_state(state["global_generators"])
        self.rebuild()

    def _step(self, finished: list[Episode]) -> tuple[Any, ...]:
        obs, state, ages = self._obs, self._state, self._ages
        actions, next_state, notes = self._agent.act(obs, state, explore=True)
        try:
            step = self.envs.step(self.envs.spaces.for_env(actions))
        except NonFiniteError as error:
            raise NonFiniteError(f"{error} That was near step {self._agent.steps:,}.") from None
        self._obs = {k: v.copy() for k, v in step.obs.items()} if True in step.ended else step.obs
        if next_state is not None:
            self._state, notes["state"] = next_state, state
        self._ages = [age + 1 for age in ages]
        packed, size = actions.tobytes(), self._action.nbytes
        for copy, reward in enumerate(step.reward):
            self._totals[copy] += reward
            self._actions[copy] += packed[copy * size : (copy + 1) * size]
            if step.ended[copy]:
                finished.append(Episode(self._totals[copy], ages[copy] + 1))
                self._start_episode(copy)
        return obs, notes, actions, step.reward, step.terminated, step.obs, ages

    def _start_episode(self, copy: int) -> None:
        self._reset_seeds[copy] = self._seeds[self._episodes_started]
        self._episodes_started += 1
        self._actions[copy], self._totals[copy], self._ages[copy] = bytearray(), 0.0, 0
        self._state[copy] = 0
        for name, row in self.envs.reset(copy, self._reset_seeds[copy]).items():
            self._obs[name][copy] = row[0]

    def _replay_episode(self, copy: int) -> bool:
        obs, total = self.envs.reset(copy, self._reset_seeds[copy]), 0.0
        spaces, taken = self.envs.spaces, bytes(self._actions[copy])
        for action in np.frombuffer(taken, self._action.dtype).reshape(-1, 1, *self._action.shape):
            if "mask" in obs and not spaces.allows(obs["mask"][0], action[0]):
                return False
            obs, (reward,), _, (ended,) = self.envs.step(spaces.for_env(action), [copy])
            total += reward
            if ended:
                return False
        same_obs = all(np.array_equal(row[0], self._obs[name][copy]) for name, row in obs.items())
        return same_obs and total == self._totals[copy]
