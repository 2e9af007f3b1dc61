"""The episodes on which both sides of team_update.py learn. It needs only NumPy."""

from collections.abc import Iterator

import numpy as np

# Agents, actions, observation size, state size; the episode limit; the range of the lengths.
MAPS = {
    "3m": ((3, 9, 30, 48), 60, (18, 35)),
    "2s3z": ((5, 11, 80, 120), 120, (40, 70)),
    "MMM2": ((10, 18, 176, 322), 180, (40, 80)),
}
BATCH_SIZES = {"qmix": 32, "qtran": 32, "coma": 8}


def episodes(name: str, count: int) -> Iterator[dict[str, np.ndarray]]:
    """Random numbers in each field, for the L + 1 slots of an episode that ends truly."""
    (agents, actions, obs_size, state_size), _, (shortest, longest) = MAPS[name]
    rng = np.random.default_rng(0)
    for slots in rng.integers(shortest, longest + 1, count) + 1:
        action = rng.integers(actions, size=(slots, agents))
        legal = rng.random((slots, agents, actions)) < 0.7
        yield {
            "obs": rng.random((slots, agents, obs_size), np.float32),
            "state": rng.random((slots, state_size), np.float32),
            "mask": legal | (np.arange(actions) == action[..., None]),
            "action": action,
            "reward": rng.random((slots, 1), np.float32),
            "terminated": (np.arange(slots) == slots - 2)[:, None],
        }
