"""Replay against a slow reference that keeps every episode whole."""

import numpy as np
import pytest
from conftest import same
from hypothesis import given, settings
from hypothesis import strategies as st

from parl_agents import ReplayBuffer, UserError
from parl_agents.experience import Chunk
from parl_agents.replay.priorities import Priorities

GAMMA = 0.5


class World:
    """Streams of random episodes. An observation is its episode's number * 100 + its step."""

    def __init__(self, streams, seed):
        self.rng = np.random.default_rng(seed)
        self.rewards, self.terminated = [], []
        self.current = [self.new_episode() for _ in range(streams)]

    def new_episode(self):
        self.rewards.append([])
        self.terminated.append(False)
        return len(self.rewards) - 1

    def step(self, stream):
        episode, reward = self.current[stream], float(self.rng.integers(1, 99))
        age = len(self.rewards[episode])
        self.rewards[episode].append(reward)
        if self.rng.random() < 0.2 or age == 98:
            self.terminated[episode] = self.rng.random() < 0.5
            self.current[stream] = self.new_episode()
        return episode * 100 + age, reward, self.terminated[episode], age

    def chunk(self, steps):
        rows = [[self.step(stream) for stream in range(len(self.current))] for _ in range(steps)]
        obs, reward, terminated, age = np.moveaxis(np.array(rows, int), 2, 0)
        columns = [{"obs": x, "mask": x} for x in (obs, obs + 1)]
        return Chunk(columns[0], obs, reward, terminated == 1, columns[1], age, {"state": obs})

    def expected(self, obs, n_step):
        """The n-step reward, its discount, and the observation that it bootstraps from."""
        episode, age = divmod(obs, 100)
        rewards = self.rewards[episode][age : age + n_step]
        ends = self.terminated[episode] and age + len(rewards) == len(self.rewards[episode])
        total = sum(reward * GAMMA**k for k, reward in enumerate(rewards))
        return total, 0 if ends else GAMMA ** len(rewards), obs + len(rewards)


def stack(obs, frames):
    return [max(obs - back, obs // 100 * 100) for back in reversed(range(frames))]


def check_return(batch, row, expected):
    """Gives the observation that the row must bootstrap from."""
    assert (batch["reward"][row], batch["discount"][row], batch["next_mask"][row]) == expected
    return expected[-1]


def replays(test):
    return settings(max_examples=60, deadline=None, derandomize=True, database=None)(
        given(
            streams=st.integers(1, 3),
            rows=st.integers(12, 40),
            n_step=st.integers(1, 5),
            frames=st.integers(1, 4),
            prioritized=st.booleans(),
            chunks=st.lists(st.integers(1, 50), min_size=1, max_size=6),
        )(test)
    )


@replays
def test_transitions_match_the_reference(streams, rows, n_step, frames, prioritized, chunks):
    world = World(streams, seed=sum(chunks))
    replay = ReplayBuffer(
        rows * streams,
        n_step=n_step,
        frame_stack=frames,
        streams=streams,
        prioritized=prioritized,
        seed=0,
    )
    for steps in chunks:
        replay.add(world.chunk(steps))
        batch = replay.sample(40, GAMMA).batch
        for row, obs in enumerate(batch["action"]):
            last = check_return(batch, row, world.expected(obs, n_step))
            assert np.ravel(batch["obs"][row]).tolist() == stack(obs, frames)
            assert np.ravel(batch["next_obs"][row]).tolist() == stack(last, frames)


@replays
def test_sequences_match_the_reference(streams, rows, n_step, frames, prioritized, chunks):
    world, burn_in = World(streams, seed=sum(chunks)), rows % 4
    replay = ReplayBuffer(
        rows * streams,
        n_step=n_step,
        frame_stack=frames,
        streams=streams,
        prioritized=prioritized,
        sequence_length=4,
        burn_in=burn_in,
        seed=0,
    )
    for steps in chunks:
        replay.add(world.chunk(steps))
        sample = replay.sample(10, GAMMA)
        batch, flat = sample.batch, sample.batch["obs"].reshape(-1, frames)
        for row, obs in enumerate(batch["action"]):
            last = check_return(batch, row, world.expected(obs, n_step))
            assert flat[batch["row"][row]].tolist() == stack(obs, frames)
            assert flat[batch["next_row"][row]].tolist() == stack(last, frames)
        for index, sequence in enumerate(batch["obs"].reshape(10, -1, frames)[:, :, -1]):
            first = sequence[0]
            assert set(sequence // 100) == {first // 100}
            if burn_in and batch["burns_in"][index]:
                warm_up = batch["burn_in_obs"][index].reshape(burn_in, frames)[:, -1]
                assert warm_up.tolist() == list(range(first - burn_in, first))
                assert batch["state"][index] == first - burn_in
            else:
                assert batch["state"][index] == first
                assert not burn_in or first % 100 == 0
        if prioritized:
            replay.update_priorities(sample, batch["reward"])


def test_every_stored_step_is_drawn_equally_often():
    world, replay = World(2, seed=0), ReplayBuffer(400, streams=2, seed=0)
    replay.add(world.chunk(10))
    _, counts = np.unique(replay.sample(40_000, GAMMA).batch["action"], return_counts=True)
    assert len(counts) == 20
    np.testing.assert_allclose(counts, 2000, rtol=0.1)


def test_priorities_set_the_frequencies_and_the_weights():
    priorities = Priorities(5, alpha=0.5)
    priorities.update(np.array([0, 2, 4]), np.array([1.0, -4.0, 25.0]))
    counts = np.bincount(priorities.draw(8000, np.random.default_rng(0)), minlength=5)
    np.testing.assert_allclose(counts, [1000, 0, 2000, 0, 5000], atol=2)
    assert priorities.weights(np.array([0, 2, 4]), beta=1) == pytest.approx([1, 0.5, 0.2], rel=1e-5)
    assert priorities.largest == pytest.approx(5)


def test_the_tree_matches_a_cumulative_sum():
    rng = np.random.default_rng(0)
    for size in (1, 2, 7, 64, 100):
        priorities, plain = Priorities(size, alpha=1), np.zeros(size)
        for seed in range(10):
            slots = rng.permutation(size)[: size // 2 + 1]
            plain[slots] = rng.integers(0, 5, len(slots)) + (slots == 0)
            priorities.assign(slots, plain[slots])
            positions = (np.arange(20) + np.random.default_rng(seed).random(20)) * plain.sum() / 20
            expected = np.searchsorted(plain.cumsum(), positions, side="right")
            assert priorities.draw(20, np.random.default_rng(seed)).tolist() == expected.tolist()


def test_append_never_joins_two_episodes_even_if_no_end_is_reported():
    replay, reused = ReplayBuffer(100, n_step=3, seed=0), np.zeros(1)
    for obs, next_obs in [(0, 1), (1, 2), (10, 11), (11, 12)]:
        reused[0] = next_obs
        replay.append([obs], 0, 1.0, reused, False)
    batch = replay.sample(100, GAMMA).batch
    found = set(zip(batch["obs"][:, 0], batch["next_obs"][:, 0], batch["discount"], strict=True))
    assert found == {(0, 2, 0.25), (1, 2, 0.5), (10, 12, 0.25), (11, 12, 0.5)}


def test_five_arrays_mark_true_ends_only():
    replay = ReplayBuffer(100, seed=0)
    replay.append([0], 0, 0.0, [0], terminated=False, truncated=True)
    replay.append([0], 1, 0.0, [0], terminated=True)
    _, action, _, _, terminated = replay.sample_batch(50)
    assert set(zip(action, terminated, strict=True)) == {(0, False), (1, True)}
    with pytest.raises(UserError, match="learn_from"):
        ReplayBuffer(100, n_step=3).sample_batch(1)
    with pytest.raises(UserError, match="empty"):
        ReplayBuffer(100).sample_batch(1)


def test_a_million_atari_frames_fit_in_seven_and_a_half_gigabytes():
    replay = ReplayBuffer(1000, frame_stack=4)
    replay.allocate({"obs": np.zeros((84, 84), np.uint8)}, {})
    assert 1000 * sum(array.nbytes for array in replay._ring.columns.values()) < 7.1e9


def test_a_restored_buffer_gives_the_same_batches():
    world, buffers = World(2, seed=0), []
    for seed in (0, 1):
        buffers.append(ReplayBuffer(60, streams=2, prioritized=True, seed=seed))
        buffers[-1].add(world.chunk(7 + 40 * seed))
    buffers[1].load_state_dict(buffers[0].state_dict())
    chunk = world.chunk(5)
    for replay in buffers:
        replay.add(chunk)
    assert same(*(replay.sample(30, GAMMA).batch for replay in buffers))
