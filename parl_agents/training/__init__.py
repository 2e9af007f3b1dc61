"""Training: one loop over a source of experience and a learner."""

from parl_agents.training.run import Run
from parl_agents.training.start import train

__all__ = ["Run", "train"]
