"""Models: forward passes only."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.models.actor_critic import ActorCritic, CentralValue
from parl_agents.models.agent_network import AgentNetwork
from parl_agents.models.base import Model
from parl_agents.models.critics import CounterfactualCritic
from parl_agents.models.mixers import JointValue, QMixer
from parl_agents.models.preprocess import Preprocess
from parl_agents.models.q_network import QNetwork

__all__ = [
    "ActorCritic", "AgentNetwork", "CentralValue", "CounterfactualCritic", "JointValue", "Model",
    "Preprocess", "QMixer", "QNetwork",
]  # fmt: skip
