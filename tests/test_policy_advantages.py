"""Trajectories, advantages and batches, against hand-worked numbers and slow references."""

import collections
import itertools

import numpy as np
import pytest

from parl_agents.experience import Chunk
from parl_agents.experience.advantages import Estimator, RewardScaler, gae, minibatches, padded_size
from parl_agents.experience.trajectories import from_chunks, from_episodes
from parl_agents.replay.episodes import slot_type
from parl_agents.teams.base import TeamSpaces

Step = collections.namedtuple("Step", "obs next_obs reward terminated ends age")
SEEDS = range(12)


def value_is_obs(columns):
    return {"value": columns["obs"][:, 0]}


def chunk_of(streams, first_stream=0):
    def column(name, dtype):
        return np.array([[getattr(step, name) for step in one] for one in streams], dtype).T

    obs, next_obs = (column(name, np.float32)[..., None] for name in ("obs", "next_obs"))
    reward, age = column("reward", np.float32), column("age", int)
    extras = {"log_prob": -reward, "state": 2 * obs, "next_state": 2 * next_obs}
    fields = ({"obs": obs}, age % 3, reward, column("terminated", bool), {"obs": next_obs}, age)
    return Chunk(*fields, extras, first_stream=first_stream)


def random_stream(rng, length, end_share=0.3):
    steps, obs, age = [], rng.normal(), int(rng.integers(3))
    for _ in range(length):
        next_obs, ends = rng.normal(), rng.random() < end_share
        steps.append(Step(obs, next_obs, rng.normal(), ends and rng.random() < 0.5, ends, age))
        obs, age = (rng.normal(), 0) if ends else (next_obs, age + 1)
    return steps


def slow_advantages(stream, gamma, gae_lambda):
    """The sum that defines GAE, for values that equal the observations."""
    for start in range(len(stream)):
        total = 0.0
        for distance, step in enumerate(stream[start:]):
            error = step.reward + gamma * step.next_obs * (not step.terminated) - step.obs
            total += (gamma * gae_lambda) ** distance * error
            if step.ends:
                break
        yield total


def test_gae_by_hand():
    assert gae(np.array([1.0, 2, 4, 8]), np.array([0.5, 0.5, 0, 0.5])).tolist() == [3, 4, 4, 8]


def test_a_cut_bootstraps_an_end_does_not_and_traces_stop_at_both():
    stream = [
        Step(1, 2, 1, False, False, 0),  # 1 + 2 / 2 - 1 = 1, plus a quarter of the next.
        Step(2, 10, 1, False, True, 1),  # Cut: 1 + 10 / 2 - 2 = 4.
        Step(4, 50, 1, True, True, 0),  # Ended: 1 - 4 = -3.
        Step(3, 8, 1, False, False, 0),  # Still running: 1 + 8 / 2 - 3 = 2.
    ]
    steps = from_chunks([chunk_of([stream])])
    columns, statistics = Estimator(0.5, 0.5).estimate(steps, value_is_obs)
    assert columns["advantage"].tolist() == [2, 4, -3, 2]
    assert columns["target"].tolist() == [3, 6, 1, 5]
    assert statistics == pytest.approx({"value": 2.5, "explained_variance": 1 - 6.6875 / 3.6875})

    steps.credited[0] = False
    columns, statistics = Estimator(0.5, 0.5, 3, normalize=True).estimate(steps, value_is_obs)
    assert columns["target"].tolist() == [5.5, 8, 3, 7]
    np.testing.assert_allclose(columns["advantage"], np.array([1.5, 3, -4, 1]) / 13**0.5, 1e-6)
    assert statistics["value"] == pytest.approx(2.5 / 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_chunks_however_split_and_interleaved_give_the_slow_advantages(seed):
    rng, copies = np.random.default_rng(seed), 1 + seed % 3
    streams, waiting = [], []
    for actor, length in enumerate(rng.integers(1, 200, size=3)):
        streams += (own := [random_stream(rng, length) for _ in range(copies)])
        cuts = sorted({0, length, *rng.integers(length, size=3)})
        spans = itertools.starmap(slice, itertools.pairwise(cuts))
        waiting.append([chunk_of([one[span] for one in own], actor * copies) for span in spans])
    turns = rng.permutation([actor for actor, some in enumerate(waiting) for _ in some])
    steps = from_chunks([waiting[actor].pop(0) for actor in turns])

    columns, _ = Estimator(0.9, 0.7).estimate(steps, value_is_obs)
    expected = [value for stream in streams for value in slow_advantages(stream, 0.9, 0.7)]
    np.testing.assert_allclose(columns["advantage"], expected, atol=1e-5)
    flat = [(index, step) for index, stream in enumerate(streams) for step in stream]
    assert steps.stream.tolist() == [index for index, _ in flat]
    assert steps.starts.tolist() == [step.age == 0 for _, step in flat]
    assert columns["action"].tolist() == [step.age % 3 for _, step in flat]
    assert (columns["log_prob"] == -steps.reward).all()
    for inputs in (steps.inputs, steps.last_inputs):
        assert (inputs["state"] == 2 * inputs["obs"]).all()


def test_rewards_are_clipped_on_request():
    stream = [Step(0, 0, reward, True, True, 0) for reward in (-7, 0.5, 3)]
    assert from_chunks([chunk_of([stream])], clip_rewards=True).reward.tolist() == [-1, 0.5, 1]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_agent_of_a_team_is_a_stream(seed):
    rng, agents, has_own = np.random.default_rng(seed), 1 + seed % 3, seed % 2
    notes = {"log_prob": (), "memory": (1,)} | ({"own_reward": ()} if has_own else {})
    episodes = []
    for length in rng.integers(1, 7, size=5):
        slots = np.zeros(length + 1, slot_type(TeamSpaces(agents, 3, 1, 2), notes))
        for name in ("obs", "state", "reward", *notes):
            slots[name] = rng.normal(size=slots[name].shape)
        slots["action"] = rng.integers(3, size=slots["action"].shape)
        slots["mask"] = rng.random(slots["mask"].shape) < 0.6
        slots["terminated"][-2] = rng.random() < 0.5
        episodes.append(slots)
    names = ["obs", "mask", "last_action", "agent_id", "memory", "team_state"]
    steps = from_episodes(episodes, names)
    columns, _ = Estimator(0.9, 0.7).estimate(steps, value_is_obs)

    rows, advantages, memories_after_cuts = collections.defaultdict(list), [], []
    for agent, slots in itertools.product(range(agents), episodes):
        stream = []
        for time, (slot, following) in enumerate(itertools.pairwise(slots)):
            for name in ("obs", "mask", "memory", "action", "log_prob"):
                rows[name].append(slot[name][agent])
            rows["last_action"].append(slots["action"][time - 1, agent] if time else -1)
            rows["agent_id"].append(agent)
            rows["team_state"].append(slot["state"])
            reward = slot["own_reward"][agent] if has_own else slot["reward"][0]
            seen = slot["obs"][agent, 0], following["obs"][agent, 0]
            stream.append(Step(*seen, reward, slot["terminated"][0], False, time))
        advantages += slow_advantages(stream, 0.9, 0.7)
        memories_after_cuts += [] if stream[-1].terminated else [slots["memory"][-1, agent, 0]]
    for name, expected in rows.items():
        np.testing.assert_array_equal(columns[name].take(range(len(steps)), 0), expected, name)
    np.testing.assert_allclose(columns["advantage"], advantages, atol=1e-5)
    assert steps.last_inputs["memory"][:, 0].tolist() == memories_after_cuts
    assert steps.credited.tolist() == [mask.sum() > 1 for mask in rows["mask"]]
    assert steps.starts.tolist() == [action == -1 for action in rows["last_action"]]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("length", [0, 1, 5])
def test_each_row_is_in_one_batch_an_epoch_and_padding_has_no_weight(seed, length):
    rng = np.random.default_rng(seed)
    rows, batch_size = int(rng.integers(1, 150)), [None, 3, 16, 200][seed % 4]
    steps = from_chunks([chunk_of([random_stream(rng, rows)])])
    steps.credited = rng.random(rows) < 0.7
    batches = list(minibatches({"row": np.arange(rows)}, steps, length, batch_size, 3, rng))
    (size,) = {len(array) for batch in batches for array in batch.values()}
    assert size <= max(batch_size or 2 * rows + length, length)
    count = len(batches) // 3
    orders = [
        [row for batch in batches[at : at + count] for row in batch["row"][batch["weight"] > 0]]
        for at in (0, count, 2 * count)
    ]
    assert all(sorted(order) == list(range(rows)) for order in orders)
    assert orders[0] != orders[1] or count == 1 or rows < 25
    for batch in batches:
        is_real = batch["weight"] > 0
        assert ((batch["credit"] > 0) == (is_real & steps.credited[batch["row"]])).all()
        assert batch["weight"].mean() == pytest.approx(1)
        assert batch["credit"].mean() == pytest.approx(float(batch["credit"].any()))
        for at in np.flatnonzero(is_real) if length else ():
            if at % length:
                assert batch["row"][at] == batch["row"][at - 1] + 1
                assert batch["follows"][at] == steps.continues[batch["row"][at - 1]]


def test_padding_leaves_few_shapes():
    assert [padded_size(rows) for rows in range(1, 14)] == [1, 2, 3, 4, 6, 6, 8, 8, *[12] * 4, 16]


def test_the_reward_scale_follows_each_streams_return_across_rollouts():
    def rollout(*rewards_and_ages):
        streams = [[Step(0, 0, reward, False, False, age)] for reward, age in rewards_and_ages]
        return from_chunks([chunk_of(streams)])

    scaler, restored = RewardScaler(), RewardScaler()
    scaler.observe(rollout((0, 0), (0, 0)), 0.5)
    assert scaler.scale == 1
    scaler.observe(rollout((2, 1), (8, 1)), 0.5)
    restored.load_state_dict(scaler.state_dict())
    restored.observe(rollout((2, 2), (1, 0)), 0.5)
    assert restored.scale == pytest.approx((6 / (2**2 + 8**2 + 3**2 + 1**2)) ** 0.5)
