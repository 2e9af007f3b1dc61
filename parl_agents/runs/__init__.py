"""A run's folder: settings, metrics, checkpoints, the curve and the summary."""
