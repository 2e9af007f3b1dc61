"""Algorithms: losses, the optimiser's step and target sync. Tensors in, tensors out."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.algorithms.base import Algorithm, Batch
from parl_agents.algorithms.dqn import DQN
from parl_agents.algorithms.optimizers import Adam

__all__ = ["DQN", "Adam", "Algorithm", "Batch"]
