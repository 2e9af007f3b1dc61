"""Algorithms: losses, the optimiser's step and target sync. Tensors in, tensors out."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.algorithms.actions import best_action, pick
from parl_agents.algorithms.base import Algorithm, Batch
from parl_agents.algorithms.coma import COMA
from parl_agents.algorithms.dqn import DQN
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Adam, RMSprop
from parl_agents.algorithms.qmix import IQL, QMIX, VDN
from parl_agents.algorithms.qtran import QTRAN

__all__ = [
    "COMA", "DQN", "IQL", "QMIX", "QTRAN", "VDN", "Adam", "Algorithm", "Batch", "Episodes",
    "RMSprop", "best_action", "pick",
]  # fmt: skip
