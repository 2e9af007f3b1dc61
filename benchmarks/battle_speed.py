"""Steps a second with observations, state and masks: 64 battles, random legal actions.

Ours and SMAX take turns, each in a process of its own. SMAX has its own JAX, in .peers/smax.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

BATTLES = 64
MAPS = ("3m", "2s3z", "27m_vs_30m")
ROUNDS = 3
SECONDS = 1.5
SMAX_STEPS_A_CALL = 25


def ours(map_name: str) -> Callable[[], int]:
    """A function that plays for a while and returns the steps. Ended battles wait, uncounted."""
    import numpy as np

    from parl_agents.battle import scripted
    from parl_agents.battle.teams import BattleTeams

    teams, generator = BattleTeams(BATTLES, map_name), np.random.default_rng(0)

    def play() -> int:
        scripted.win_rate(teams, scripted.random, generator.integers(2**31, size=BATTLES).tolist())
        return int(teams.battles["steps"].sum())

    return play


def smax(map_name: str) -> Callable[[], int]:
    """The same, with the whole loop compiled. Ended battles start again at once."""
    import jax
    from jaxmarl import make
    from jaxmarl.environments.smax import map_name_to_scenario

    env = make("HeuristicEnemySMAX", scenario=map_name_to_scenario(map_name))

    def step(state: Any, key: Any) -> Any:
        masks = env.get_avail_actions(state)
        step_key, action_key = jax.random.split(key)
        legal = jax.numpy.stack([masks[agent] for agent in env.agents])
        chosen = (jax.random.uniform(action_key, legal.shape) + legal).argmax(-1)
        actions = dict(zip(env.agents, chosen, strict=True))
        obs, state, rewards, _, _ = env.step(step_key, state, actions)
        return state, (obs, rewards)  # Returned, so that the compiler cannot drop them.

    run = jax.jit(jax.vmap(lambda state, keys: jax.lax.scan(step, state, keys)))
    states = jax.vmap(env.reset)(jax.random.split(jax.random.PRNGKey(0), BATTLES))[1]
    seeds = iter(range(1, sys.maxsize))

    def play() -> int:
        nonlocal states
        keys = jax.random.split(jax.random.PRNGKey(next(seeds)), (BATTLES, SMAX_STEPS_A_CALL))
        states, _ = jax.block_until_ready(run(states, keys))
        return BATTLES * SMAX_STEPS_A_CALL

    return play


def time_one(simulator: str, map_name: str) -> None:
    play = {"ours": ours, "smax": smax}[simulator](map_name)
    for _ in range(2):  # JAX compiles again once the state's types have settled.
        play()
    steps, start, wall_start = 0, time.process_time(), time.perf_counter()
    while (seconds := time.process_time() - start) < SECONDS:
        steps += play()
    print(json.dumps({"cpu": steps / seconds, "wall": steps / (time.perf_counter() - wall_start)}))


def compare() -> None:
    from measure import PEERS, header, measure, row

    pythons = {"ours": sys.executable, "smax": PEERS / "smax" / "bin" / "python"}
    header("Map", "Clock", "Ours", "SMAX", "Ratio")
    for name in MAPS:
        turns = [
            [measure([python, __file__, "--one", who, name]) for who, python in pythons.items()]
            for _ in range(ROUNDS)
        ]
        for clock in "cpu", "wall":
            own, peer = (
                statistics.median(turn.report[clock] for turn in column)
                for column in zip(*turns, strict=True)
            )
            row(name, clock, round(own), round(peer), f"{own / peer:.1f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--one"]:
        time_one(*sys.argv[2:])
    else:
        compare()
