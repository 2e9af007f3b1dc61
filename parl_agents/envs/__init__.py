"""Environments: making them, adapting them, checking them and stepping them. No Paddle here."""

from parl_agents.envs.group import EnvGroup
from parl_agents.envs.make import EnvMaker, make_env
from parl_agents.envs.old_gym import FourValueEnv

__all__ = ["EnvGroup", "EnvMaker", "FourValueEnv", "make_env"]
