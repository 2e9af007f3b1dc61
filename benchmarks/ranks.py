"""One update on `cpu:2` against one process, in milliseconds. Work is processor time.

python benchmarks/ranks.py
"""

import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import gymnasium
import msgspec
import numpy as np
import psutil
from measure import header, row
from team_batches import BATCH_SIZES, MAPS
from team_update import filled_buffer

from parl_agents.agents import build, build_team
from parl_agents.envs.describe import describe
from parl_agents.parts import Parts
from parl_agents.ranks.spread import on_ranks
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.teams.base import TeamSpaces

ROUNDS, UPDATES = 5, 12


def clocks() -> np.ndarray:
    """The wall's seconds, this process's processor seconds, and each rank's."""
    ranks = [sum(rank.cpu_times()[:2]) for rank in psutil.Process().children()]
    return np.array([time.perf_counter(), time.process_time(), *ranks])


def spent(learn: Callable[[Any], float], agent: Any) -> np.ndarray:
    before = clocks()
    for _ in range(UPDATES):
        learn(agent)
    return 1e3 * (clocks() - before) / UPDATES


def compare(
    name: str, builder: Any, config: Any, spaces: Any, learn: Callable[[Any], float]
) -> None:
    """The two take turns, so that a change in the machine's load meets both."""
    parts, on_two = Parts(config.algorithm), msgspec.structs.replace(config, device="cpu:2")
    agents = [builder(settings, spaces, parts) for settings in (config, on_two)]
    with on_ranks(agents[1], builder, parts):
        rounds = [[spent(learn, agent) for agent in agents] for _ in range(ROUNDS + 1)]
    one, two = np.median(rounds[1:], axis=0)
    cells = one[0], two[0], one[1], two[1], two[2:].max()
    row(name, *(f"{milliseconds:.1f}" for milliseconds in cells))


def compare_dqn(name: str, observations: gymnasium.spaces.Box, rows: int, **settings: Any) -> None:
    env = SimpleNamespace(observation_space=observations, action_space=gymnasium.spaces.Discrete(4))
    spaces = describe(env)
    obs = np.stack([observations.sample() for _ in range(rows)])
    steps = obs, np.arange(rows) % 4, np.ones(rows), obs, np.zeros(rows, bool)
    config = SCHEMAS["dqn"](batch_size=rows, **settings)
    compare(f"{name}, batch {rows:,}", build.build_agent, config, spaces, lambda a: a.learn(*steps))


def compare_team(algorithm: str, name: str) -> None:
    buffer, size = filled_buffer(name, 100), BATCH_SIZES[algorithm]
    compare(
        f"{algorithm.upper()} on {name}, {size} episodes",
        build_team.build_agent,
        SCHEMAS[algorithm](hidden=(64,)),
        TeamSpaces(*MAPS[name][0]),
        lambda agent: agent.learn_from(buffer, size),
    )


if __name__ == "__main__":
    header("Update", "`cpu`", "`cpu:2`", "Work: `cpu`", "Work: the run's process", "Work: a rank")
    vectors = gymnasium.spaces.Box(-1, 1, (8,))
    compare_dqn("DQN (64, 64)", vectors, 64, hidden=(64, 64))
    compare_dqn("DQN (256, 256)", vectors, 4096, hidden=(256, 256))
    compare_dqn("DQN on images", gymnasium.spaces.Box(0, 255, (4, 84, 84), np.uint8), 32)
    compare_team("qmix", "3m")
    compare_team("qmix", "MMM2")
    compare_team("coma", "MMM2")
