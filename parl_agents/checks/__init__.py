"""Tests a user's training program, agent or environment. No Paddle here."""

from parl_agents.checks.report import Report
from parl_agents.checks.start import check

__all__ = ["Report", "check"]
