"""Replay: experience kept in time order, and formed into batches when it is sampled."""

from parl_agents.replay.buffer import ReplayBuffer
from parl_agents.replay.episodes import EpisodeBuffer

__all__ = ["EpisodeBuffer", "ReplayBuffer"]
