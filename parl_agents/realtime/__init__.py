"""Environments that keep their own clock. docs/realtime.md is the manual. No Paddle here.

Whatever runs an episode does so through a `LiveEpisode`, which a `Hub` has opened. The hub gets
each decision answered in time or not at all, and queues the steps for a learner.
"""
