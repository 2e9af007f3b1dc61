"""Reinforcement learning on PaddlePaddle and PARL.

Names load on first use, so that importing the package costs nothing and loads no Paddle.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

# In a checkout without symlinks (Windows, a zip), models/ and algorithms/ lie one folder up.
if not os.path.isdir(os.path.join(__path__[0], "models")):
    __path__.append(os.path.dirname(__path__[0]))

if TYPE_CHECKING:
    from parl_agents.acting.rollouts import rollout as rollout
    from parl_agents.agents.coma import COMAAgent as COMAAgent
    from parl_agents.agents.dqn import DQNAgent as DQNAgent
    from parl_agents.agents.policy import PolicyAgent as PolicyAgent
    from parl_agents.agents.team import TeamAgent as TeamAgent
    from parl_agents.agents.team_policy import TeamPolicyAgent as TeamPolicyAgent
    from parl_agents.checks import check as check
    from parl_agents.diagnosis import diagnose as diagnose
    from parl_agents.envs import FourValueEnv as FourValueEnv
    from parl_agents.envs import make_env as make_env
    from parl_agents.errors import ClosedError as ClosedError
    from parl_agents.errors import UserError as UserError
    from parl_agents.evaluation import evaluate as evaluate
    from parl_agents.exporting import export as export
    from parl_agents.loading import load as load
    from parl_agents.plots import plot as plot
    from parl_agents.realtime.gym_env import LiveEnv as LiveEnv
    from parl_agents.realtime.own_loop import live as live
    from parl_agents.realtime.sources import LiveSource as LiveSource
    from parl_agents.realtime.sources import Polled as Polled
    from parl_agents.replay import EpisodeBuffer as EpisodeBuffer
    from parl_agents.replay import ReplayBuffer as ReplayBuffer
    from parl_agents.replaying import replay_run as replay_run
    from parl_agents.teams.make import make_teams as make_teams
    from parl_agents.training import train as train
    from parl_agents.training.seeds import train_seeds as train_seeds

_HOMES = {
    "COMAAgent": "agents.coma",
    "ClosedError": "errors",
    "DQNAgent": "agents.dqn",
    "EpisodeBuffer": "replay",
    "FourValueEnv": "envs",
    "LiveEnv": "realtime.gym_env",
    "LiveSource": "realtime.sources",
    "PolicyAgent": "agents.policy",
    "Polled": "realtime.sources",
    "ReplayBuffer": "replay",
    "TeamAgent": "agents.team",
    "TeamPolicyAgent": "agents.team_policy",
    "UserError": "errors",
    "check": "checks",
    "diagnose": "diagnosis",
    "evaluate": "evaluation",
    "export": "exporting",
    "live": "realtime.own_loop",
    "load": "loading",
    "make_env": "envs",
    "make_teams": "teams.make",
    "plot": "plots",
    "replay_run": "replaying",
    "rollout": "acting.rollouts",
    "train": "training",
    "train_seeds": "training.seeds",
}


def __getattr__(name: str) -> Any:
    if name == "parl":
        return importlib.import_module("parl_agents.parl_seam").parl_for_users()
    if name == "pymarl":
        return importlib.import_module("parl_agents.pymarl")
    if name not in _HOMES:
        raise AttributeError(f"module 'parl_agents' has no attribute '{name}'")
    return getattr(importlib.import_module(f"parl_agents.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_HOMES, "parl", "pymarl", "__version__"])
