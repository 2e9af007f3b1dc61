"""Training: one loop over a source of experience and a learner."""

from parl_agents.training.start import Run, train

__all__ = ["Run", "train"]
