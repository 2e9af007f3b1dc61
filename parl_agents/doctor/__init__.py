"""`parl-agents doctor`: what is installed, whether it works, and the fix where it does not."""

from parl_agents.doctor.report import main

__all__ = ["main"]
