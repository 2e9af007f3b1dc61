"""Algorithms: losses, the optimiser step and target sync."""
