"""Agents: NumPy in and out, exploration, and the preparation of batches."""

import parl_agents.paddle_setup  # noqa: F401
