"""Experience on its way to a loss: chunks, trajectories and advantages. No Paddle here."""

from parl_agents.experience.chunks import Chunk, Episode, Outcomes

__all__ = ["Chunk", "Episode", "Outcomes"]
