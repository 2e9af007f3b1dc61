"""Actors: other processes that collect experience for the learner. No Paddle here."""
