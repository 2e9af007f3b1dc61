"""What no implementation could avoid. `floors.py JOB N` does that much of a job of growth.py."""

import math
import os
import sys
import tempfile
import timeit
from typing import Any

import numpy as np


def microseconds_for(products: float) -> float:
    """At the rate that one thread reaches on large matrices."""
    import threadpoolctl

    square = np.ones((512, 512), np.float32)
    with threadpoolctl.threadpool_limits(1):
        seconds = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    return 1e6 * products * seconds / 512**3


def of_step(run: Any) -> float:
    """Microseconds for the products of acting and learning, for each step of one agent."""
    import paddle

    from parl_agents.agents.build import trial

    agent, config, summary = run.agent, run.config, run.summary
    model, columns = agent.alg.model, agent.spaces.example(1)
    with paddle.no_grad():
        products = trial(model, agent.spaces, lambda: agent.probe(columns), "")
    if agent.ON_POLICY:  # Half the network to act, half for the values, and 3 passes an epoch.
        passes = 1 + 3 * agent.alg.epochs
    else:
        passes = 1 + 5 * config.batch_size * summary["updates"] / summary["steps"]
    return microseconds_for(passes * products)


def of_team_step(run: Any) -> float:
    """The same for a team. Each weight makes a product for each agent, but a mixer's only one."""
    algorithm, agents, summary = run.agent.alg, run.agent.spaces.n_agents, run.summary

    def weights(name: str) -> int:
        network = getattr(algorithm, name, None)
        return sum(math.prod(p.shape) for p in network.parameters()) if network else 0

    acting = agents * weights("model")
    learning = acting + agents * weights("critic") + weights("mixer")
    if run.agent.ON_POLICY:
        passes = 3 * algorithm.epochs
    else:  # 3 passes, and the target's.
        passes = 4 * run.config.batch_size * summary["updates"] / summary["episodes"]
    return microseconds_for(acting + passes * learning)


def _step(count: int, features: int = 10) -> None:
    from noise import Noise

    env = Noise((features,))
    for _ in range(count // 200):
        env.reset()
        for _ in range(200):
            env.step(0)


def _write(floats: int, then_read: bool = False) -> None:
    with tempfile.TemporaryFile() as file:
        np.ones(floats, np.float32).tofile(file)
        os.fsync(file.fileno())
        if then_read:
            file.seek(0)
            np.fromfile(file, np.float32)


def _draw(curves: int) -> None:
    from matplotlib.figure import Figure

    figure = Figure()
    figure.subplots().plot(np.ones((10, curves)))
    with tempfile.TemporaryFile() as file:
        figure.savefig(file)


def _fight(battles: int) -> None:
    from parl_agents.battle import scripted
    from parl_agents.battle.teams import BattleTeams

    scripted.win_rate(BattleTeams(battles, "27m_vs_30m"), scripted.random, range(battles))


JOBS = {
    "fill": lambda steps: (_step(steps, 100), _write(100 * steps)),
    "resume": lambda steps: _write(100 * steps, then_read=True),
    "play": _step,
    "export": lambda weights: _write(weights, then_read=True),
    "start": lambda _: None,
    "plot": _draw,
    "fight": _fight,
}

if __name__ == "__main__":
    if sys.argv[1] in ("fill", "resume", "play", "export"):
        import paddle  # noqa: F401
    JOBS[sys.argv[1]](int(sys.argv[2]))
