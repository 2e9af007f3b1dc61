"""Plays greedy episodes with one agent, in copies of its environment."""

import contextlib
from collections.abc import Callable, Sequence

from parl_agents.acting.solo import SoloActing
from parl_agents.console import say
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.envs.make import is_plain_id
from parl_agents.experience import Episode
from parl_agents.runs.gif import GifRecorder
from parl_agents.seeding import borrowed_globals

COPIES = 10  # Of a registered environment; the user's own may be costly, so there is one.


def evaluation_envs(maker: EnvMaker, episodes: int) -> EnvGroup:
    with borrowed_globals(0):
        return EnvGroup(maker.held_out(), min(COPIES, episodes) if is_plain_id(maker.env) else 1)


def report_cut(played: Sequence[Episode], envs: EnvGroup, max_steps: int) -> None:
    cut = sum(episode.length >= max_steps for episode in played)
    if cut and not envs.max_episode_steps:
        say(f"{cut} of {len(played)} episodes were cut at eval_max_steps ({max_steps:,}).")


def play(
    agent: SoloActing,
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
            actions, state, _ = agent.act(obs, state, explore=False)
            copies = sorted(running)
            rows = copies if len(copies) < len(envs) else slice(None)
            step = envs.step(envs.spaces.for_env(actions[rows]), copies)
            for name, column in step.obs.items():
                obs[name][rows] = column
            for copy, reward, ended in zip(copies, step.reward, step.ended, strict=True):
                totals[copy] += reward
                lengths[copy] += 1
                if ended or lengths[copy] >= max_steps:
                    played[running[copy]] = Episode(totals[copy], lengths[copy])
                    start(copy)
    return [played[index] for index in range(len(seeds))]


def record(agent: SoloActing, maker: EnvMaker, seed: int, max_steps: int, gif: GifRecorder) -> None:
    with contextlib.closing(EnvGroup(maker.rendering(), 1)) as envs:
        play(agent, envs, [seed], max_steps, lambda: gif.capture(envs.envs[0]))
        gif.capture(envs.envs[0])
        gif.save(envs.envs[0].metadata.get("render_fps", 30))
