"""Compares runs over their seeds, in a table and a picture. Nothing here loads Paddle."""

from parl_agents.plots.picture import Plot, plot

__all__ = ["Plot", "plot"]
