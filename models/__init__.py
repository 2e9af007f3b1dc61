"""Models: forward passes only."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.models.base import Model
from parl_agents.models.preprocess import Preprocess
from parl_agents.models.q_network import QNetwork

__all__ = ["Model", "Preprocess", "QNetwork"]
