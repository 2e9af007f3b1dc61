"""Reads a run's records, and says why it does not learn. No Paddle here."""

from parl_agents.diagnosis.findings import Finding
from parl_agents.diagnosis.report import Diagnosis, diagnose

__all__ = ["Diagnosis", "Finding", "diagnose"]
