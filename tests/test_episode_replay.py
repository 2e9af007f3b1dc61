"""Whole episodes in a buffer, and packed into a batch."""

import numpy as np
import pytest

from parl_agents import EpisodeBuffer, UserError
from parl_agents.replay.episodes import pack, slot_type
from parl_agents.teams.base import TeamSpaces

SPACES = TeamSpaces(n_agents=2, n_actions=50, obs_size=1, state_size=2)


def episode(name, length, reward=0.0):
    """Its state is its name and the time, and its actions are the time."""
    slots = np.zeros(length + 1, slot_type(SPACES))
    slots["state"][:, 0], slots["state"][:, 1] = name, np.arange(length + 1)
    slots["action"], slots["terminated"][-2] = np.arange(length + 1)[:, None], True
    slots["reward"][-2] = reward
    return slots


def names(batch):
    return batch["state"][: batch["widths"][0], 0].astype(int).tolist()


@pytest.mark.parametrize("seed", range(10))
def test_each_step_of_a_batch_leads_to_the_next_slot_of_its_own_episode(seed):
    lengths = np.random.default_rng(seed).integers(1, 12, 1 + seed)
    batch = pack([episode(name, length) for name, length in enumerate(lengths)])
    now, following = batch["state"][batch["start"]], batch["state"][len(lengths) :]
    assert len(now) == lengths.sum()
    assert (following - now == [0, 1]).all()
    assert (batch["last_action"] == batch["state"][:, 1:] - 1).all()
    assert (batch["terminated"][:, 0] == (following[:, 1] == lengths[now[:, 0].astype(int)])).all()


def test_the_newest_are_kept_at_their_own_length_and_drawn_without_repeats():
    buffer = EpisodeBuffer(SPACES, capacity=4, seed=0)
    for name in range(1, 8):
        buffer.add(episode(name, name))
    assert names(buffer.sample(4)) == [7, 6, 5, 4]
    assert buffer.nbytes == (5 + 6 + 7 + 8) * slot_type(SPACES).itemsize
    with pytest.raises(UserError, match="holds 4"):
        buffer.sample(5)


@pytest.mark.parametrize("offset", [0, -50])
def test_the_best_share_follows_the_lead_over_the_mean(offset):
    buffer = EpisodeBuffer(SPACES, capacity=10, seed=0, best_share=0.5)
    for name, reward in enumerate([999, 0, 0, 0, 0, 0, 0, 0, 0, 3, 7]):  # The first drops out.
        buffer.add(episode(name, 1, reward + offset))
    shares = np.bincount([n for _ in range(500) for n in names(buffer.sample(10))]) / 5000
    np.testing.assert_allclose(shares, [0, *[0.05] * 8, 0.05 + 1 / 8, 0.05 + 3 / 8], atol=0.015)


def test_equal_returns_are_drawn_uniformly():
    buffer = EpisodeBuffer(SPACES, seed=0, best_share=1)
    for name in range(3):
        buffer.add(episode(name, 1, 0.1))
    assert sorted(names(buffer.sample(3))) == [0, 1, 2]
