"""Algorithms: losses, the optimiser's step and target sync. Tensors in, tensors out."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.algorithms.a2c import A2C, A3C
from parl_agents.algorithms.actions import best_action, pick
from parl_agents.algorithms.base import Algorithm, Batch
from parl_agents.algorithms.coma import COMA
from parl_agents.algorithms.dqn import DQN
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Adam, RMSprop
from parl_agents.algorithms.ppo import IPPO, MAPPO, PPO
from parl_agents.algorithms.qmix import IQL, QMIX, VDN
from parl_agents.algorithms.qtran import QTRAN

__all__ = [
    "A2C", "A3C", "COMA", "DQN", "IPPO", "IQL", "MAPPO", "PPO", "QMIX", "QTRAN", "VDN", "Adam",
    "Algorithm", "Batch", "Episodes", "RMSprop", "best_action", "pick",
]  # fmt: skip
