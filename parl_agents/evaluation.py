"""Greedy evaluation, on seeds that training never uses."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np

from parl_agents.console import say
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.envs.make import is_plain_id
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.loading import open_run
from parl_agents.parts import Parts
from parl_agents.runs.gif import GifRecorder
from parl_agents.seeding import Purpose, Seeds, borrowed_globals
from parl_agents.settings.schema import RunConfig
from parl_agents.spaces import Spaces
from parl_agents.user_code import reference_to, short_name

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent

COPIES = 10  # Of a registered environment; the user's own may be costly, so there is one.
_MAX_EPISODES = 10**6


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: tuple[float, ...]
    lengths: tuple[int, ...]

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Evaluation":
        return cls(*map(tuple, zip(*episodes, strict=True)))

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return math.fsum(self.returns) / self.episodes

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return sum(self.lengths) / self.episodes


def evaluate(
    agent: "DQNAgent | str | Path",
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    gif: str | Path | None = None,
    checkpoint: str = "latest",
    model: Any = None,
    algorithm: Any = None,
) -> Evaluation:
    """Play greedy episodes with an agent or a run. `env` defaults to the run's own.

    With `gif`, the first episode is recorded there.
    """
    if not 1 <= episodes <= _MAX_EPISODES or seed < 0:
        raise UserError(f"episodes must be from 1 to {_MAX_EPISODES:,}, and seed 0 or more.")
    recorder = GifRecorder(Path(gif)) if gif else None
    if isinstance(agent, str | os.PathLike):
        parts = Parts(algorithm, env, model)
        agent = open_run(agent, checkpoint, parts, ["evaluate"], needs_env=True)
    config = agent.config or RunConfig(env="<unknown>")
    maker, max_steps = _maker_for(config, env, env_kwargs), config.eval_max_steps
    seeds = Seeds(seed, Purpose.EVALUATION)
    with contextlib.closing(evaluation_envs(maker, episodes)) as envs:
        require_same_spaces(agent.spaces, envs.spaces)
        if agent.spaces is None:
            _require_plain_fit(agent, envs.spaces)
        played = play(agent, envs, [seeds[index] for index in range(episodes)], max_steps)
    if recorder:
        _record(agent, maker, seeds[0], max_steps, recorder)
    report_cut(played, envs, max_steps)
    return Evaluation.of(played)


def evaluation_envs(maker: EnvMaker, episodes: int) -> EnvGroup:
    with borrowed_globals(0):
        return EnvGroup(maker, min(COPIES, episodes) if is_plain_id(maker.env) else 1)


def _require_plain_fit(agent: "DQNAgent", found: Spaces) -> None:
    """An agent that was built by hand takes one float array, and counts its actions from 0."""
    obs = found.example(1).get("obs")
    if obs is None or found.first_action or agent.q_values(obs[0]).size != found.n_actions:
        raise UserError(f"The agent does not fit this environment, which has {found.describe()}.")


def require_same_spaces(trained: Spaces | None, found: Spaces) -> None:
    if trained and msgspec.structs.replace(trained, masked=found.masked) != found:
        raise UserError(
            f"The agent was trained on {trained.describe()}, but this environment has "
            f"{found.describe()}. Use the environment that it was trained on, without frame "
            "stacking of your own."
        )


def report_cut(played: Sequence[Episode], envs: EnvGroup, max_steps: int) -> None:
    cut = sum(episode.length >= max_steps for episode in played)
    if cut and not envs.max_episode_steps:
        say(f"{cut} of {len(played)} episodes were cut at eval_max_steps ({max_steps:,}).")


def play(
    agent: "DQNAgent",
    envs: EnvGroup,
    seeds: Sequence[int],
    max_steps: int,
    before_step: Callable[[], None] = lambda: None,
) -> list[Episode]:
    """One greedy episode for each seed, in their order. It changes nothing in the agent."""
    max_steps = envs.max_episode_steps or max_steps
    played: dict[int, Episode] = {}
    waiting = list(enumerate(seeds))[::-1]
    running: dict[int, int] = {}  # The copy, and the episode that it plays.
    totals, lengths = [0.0] * len(envs), [0] * len(envs)
    obs, state = envs.spaces.example(len(envs)), None

    def start(copy: int) -> None:
        running.pop(copy, None)
        if waiting:
            running[copy], seed = waiting.pop()
            totals[copy], lengths[copy] = 0.0, 0
            for name, row in envs.reset(copy, seed).items():
                obs[name][copy] = row[0]
            if state is not None:
                state[copy] = 0

    with agent.evaluating(), borrowed_globals(seeds[0]):
        for copy in range(len(envs)):
            start(copy)
        while running:
            before_step()
            actions, state = agent.act(obs, state, explore=False)
            copies = sorted(running)
            rows = copies if len(copies) < len(envs) else slice(None)
            step = envs.step(actions[rows].tolist(), copies)
            for name, column in step.obs.items():
                obs[name][rows] = column
            for copy, reward, ended in zip(copies, step.reward, step.ended, strict=True):
                totals[copy] += reward
                lengths[copy] += 1
                if ended or lengths[copy] >= max_steps:
                    played[running[copy]] = Episode(totals[copy], lengths[copy])
                    start(copy)
    return [played[index] for index in range(len(seeds))]


def _maker_for(config: RunConfig, env: Any, env_kwargs: dict[str, Any] | None) -> EnvMaker:
    if env is None and not is_plain_id(config.env):
        raise UserError("Pass the environment too: evaluate(agent, env).")
    maker = Parts(env=config.env if env is None else env).env_maker(config)
    is_another = short_name(reference_to(maker.env)) != short_name(config.env)
    if env_kwargs is not None or maker.is_instance or is_another:
        maker.kwargs = env_kwargs or {}  # The run's own are meant for its own environment.
    return maker


def _record(
    agent: "DQNAgent", maker: EnvMaker, seed: int, max_steps: int, gif: GifRecorder
) -> None:
    with contextlib.closing(EnvGroup(maker.rendering(), 1)) as envs:
        play(agent, envs, [seed], max_steps, lambda: gif.capture(envs.envs[0]))
        gif.capture(envs.envs[0])
        gif.save(envs.envs[0].metadata.get("render_fps", 30))
