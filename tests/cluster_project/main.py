"""Trains on the cluster with each way of naming one's own code. It is run from a sub-folder."""

import sys
from pathlib import Path

import passwords  # noqa: F401
from worlds.inner import rules

import parl_agents as pa

HERE = Path(__file__).parent


class InScript(rules.Paying):
    pass


def train(out, env, algorithm="dqn", **settings):
    settings |= {"steps": 16, "num_envs": 1, "eval_episodes": 0, "buffer_size": 200, "quiet": True}
    pa.train(algorithm, env, actors=1, cluster=sys.argv[1], out=out, **settings)


train("script", InScript)
train("module", "worlds.inner.rules:Paying")
train("id", "worlds.inner.rules:Paying-v0")
train("files", "../own_env.py:InFile", model=f"{HERE}/own_model.py:Branching")
train("map", f"battle/{HERE}/duel.yaml", "vdn")
try:
    train("late", f"{HERE}/own_env.py:InFile", env_kwargs={"late_import": "unused"})
except pa.UserError as error:
    print(error)
