"""The maths, against numbers worked by hand and against slow references."""

import numpy as np
import paddle
import pytest
from conftest import random_steps

from parl_agents import DQNAgent, ReplayBuffer
from parl_agents.algorithms import DQN, Adam, Batch
from parl_agents.algorithms.dqn import quantile_loss
from parl_agents.algorithms.optimizers import clip_by_norm
from parl_agents.compile.eager import to_floats, to_tensors_in_one_copy
from parl_agents.models import Model, QNetwork
from parl_agents.models.preprocess import Normalizer
from parl_agents.schedules import Schedule

t = paddle.to_tensor


class Table(Model):
    """The values of state i are row i."""

    def __init__(self, rows):
        super().__init__()
        self.rows = self.create_parameter(np.shape(rows))
        self.rows.set_value(np.float32(rows))

    def forward(self, obs):
        return paddle.gather(self.rows, obs)


def one_step_loss(discount=0.5, extras=(), **options):
    """Q(s, a) is 2 and the reward 1. Next, the model prefers action 0 and the target action 1."""
    algorithm = DQN(Table([[0, 2], [5, 0]]), **options)
    algorithm.target_model = Table([[0, 0], [8, 40]])
    batch = Batch(
        extras, obs=t([0]), action=t([1]), reward=t([1.0]), next_obs=t([1]), discount=t([discount])
    )
    loss, outputs = algorithm.loss(batch)
    return outputs["target"].item(), float(loss)


@pytest.mark.parametrize(
    ("options", "target", "loss"),
    [
        ({}, 5, 2.5),
        ({"double": False}, 21, 18.5),
        ({"td_loss": "squared"}, 5, 9),
        ({"discount": 0.0}, 1, 0.5),
        ({"discount": 0.1875}, 2.5, 0.125),
        ({"extras": {"weight": t([0.2])}}, 5, 0.5),
        ({"extras": {"next_mask": t([[False, True]])}}, 21, 18.5),
        ({"extras": {"next_mask": t([[True, False]])}, "double": False}, 5, 2.5),
    ],
)
def test_target_and_loss(options, target, loss):
    assert one_step_loss(**options) == pytest.approx((target, loss))


def test_quantile_loss():
    # Levels 1/4 and 3/4. Errors 0.5 and 3 for the first quantile, -1.5 and 1 for the second.
    expected = (0.25 * 0.125 + 0.25 * 2.5 + 0.25 * 1.0 + 0.75 * 0.5) / 4
    assert quantile_loss(t([[0.0, 2.0]]), t([[0.5, 3.0]])).item() == pytest.approx(expected)


@pytest.mark.parametrize(("mask", "expected"), [([True, True], [3, 4]), ([False, True], [1, 5.5])])
def test_quantile_target_takes_the_legal_action_with_the_best_mean(mask, expected):
    algorithm = DQN(Table([[[4, 6], [0, 9]]]))
    batch = Batch(
        obs=t([0]),
        action=t([0]),
        reward=t([1.0]),
        next_obs=t([0]),
        discount=t([0.5]),
        next_mask=t([mask]),
    )
    assert algorithm.loss(batch)[1]["target"].tolist() == [expected]


def test_dueling_values_have_the_state_value_as_their_mean():
    model, obs = QNetwork(3, 4, hidden=[], dueling=True), paddle.rand([5, 3])
    np.testing.assert_allclose(
        model(obs).mean(axis=1).numpy(), model.state_value(obs).numpy()[:, 0], atol=1e-6
    )


def test_a_noisy_layer_equals_its_factorised_weights():
    model, rng = QNetwork(3, 2, hidden=[], noisy=True), np.random.default_rng(0)
    obs, noise = rng.normal(size=(4, 3)).astype("f"), rng.normal(size=(1, 5)).astype("f")
    weights, scaled = model.get_weights(), np.sign(noise[0]) * np.sqrt(np.abs(noise[0]))
    weight = weights["head.mean.weight"] + weights["head.sigma.weight"] * np.outer(
        scaled[:3], scaled[3:]
    )
    bias = weights["head.mean.bias"] + weights["head.sigma.bias"] * scaled[3:]
    np.testing.assert_allclose(model(t(obs), t(noise)).numpy(), obs @ weight + bias, atol=1e-6)


def test_clipping():
    clipped, norm = clip_by_norm(t([3.0, 4.0]), 1.0)
    assert [*clipped.tolist(), float(norm)] == pytest.approx([0.6, 0.8, 5])
    assert clip_by_norm(t([3.0, 4.0]), 6.0)[0].tolist() == [3, 4]


def test_adam_follows_the_paper():
    rng, model = np.random.default_rng(0), Table([[1.0, -2.0, 0.5]])
    optimizer = Adam(model.parameters(), lr=0.05, eps=1e-3)
    weights, first, second = np.array([[1.0, -2.0, 0.5]]), 0, 0
    for step in range(1, 40):
        gradient = rng.normal(size=(1, 3)) * [1, 1e-3, 10]
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        weights -= 0.05 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-3)
        optimizer.clear_grad()
        (model.rows * t(gradient, "float32")).sum().backward()
        optimizer.step()
    np.testing.assert_allclose(model.rows.numpy(), weights, atol=1e-5)


@pytest.mark.parametrize("compile", [True, False])
def test_a_soft_target_moves_by_tau_and_a_hard_one_on_its_update(compile):
    rng = np.random.default_rng(0)
    soft = DQNAgent(DQN(QNetwork(4, 2), target_tau=0.25), compile=compile)
    before = soft.get_weights()["head.bias"]
    soft.learn(*random_steps(rng))
    expected = 0.75 * before + 0.25 * soft.get_weights()["head.bias"]
    np.testing.assert_allclose(
        soft.alg.target_model.get_weights()["head.bias"], expected, atol=1e-7
    )

    hard, synced = DQNAgent(DQN(QNetwork(4, 2), target_sync_updates=3), compile=compile), []
    for _ in range(6):
        hard.learn(*random_steps(rng))
        synced.append(bool((hard.alg.model.head.bias == hard.alg.target_model.head.bias).all()))
    assert synced == [False, False, True] * 2


def test_schedules():
    assert [Schedule(1, 0.2, 100)(step) for step in (0, 25, 100, 999)] == pytest.approx(
        [1, 0.8, 0.2, 0.2]
    )
    assert Schedule(1, 0.01, 100, exponential=True)(50) == pytest.approx(0.1)


def test_one_copy_to_a_device_keeps_values_shapes_and_types():
    columns = {
        "image": np.arange(256, dtype=np.uint8).reshape(4, 8, 8),
        "action": np.array([0, -3, 2**24 - 1]),
        "mask": np.array([[True, False]]),
        "reward": np.float32([0.1, -1e30]),
        "large": np.array([2**24 + 1]),
    }
    for name, tensor in to_tensors_in_one_copy(columns, paddle.CPUPlace()).items():
        np.testing.assert_array_equal(tensor.numpy(), columns[name], strict=True)


def test_the_route_of_a_gpu_copies_once_a_batch_and_reads_nothing_back(monkeypatch):
    model = QNetwork(4, 2, dueling=True, noisy=True, quantiles=3)
    agent, replay = DQNAgent(DQN(model, target_tau=0.1), compile=False), ReplayBuffer(99, n_step=3)
    for step in zip(*random_steps(np.random.default_rng(0)), strict=True):
        replay.append(*step)
    calls = []

    def counted(name, original):
        return lambda *args, **kwargs: calls.append(name) or original(*args, **kwargs)

    with monkeypatch.context() as patch:
        patch.setattr("parl_agents.compile.function.to_tensors", to_tensors_in_one_copy)
        patch.setattr(paddle, "to_tensor", counted("copy", paddle.to_tensor))
        for name in ("numpy", "item", "tolist", "__bool__", "__float__", "__int__", "__array__"):
            patch.setattr(paddle.Tensor, name, counted(name, getattr(paddle.Tensor, name)))
        losses, _ = agent.update_from(replay, batch_size=8, updates=5)
    assert calls == ["copy"] * 5
    assert np.isfinite(to_floats(losses)).all()


@pytest.mark.parametrize("cuts", [[], [1], [7, 20_000]])
def test_observation_statistics_hold_far_from_zero_however_the_rows_come(cuts):
    values = np.random.default_rng(0).normal([1e6, 0], [1, 1e-3], (40_000, 2)).astype(np.float32)
    normalizer = Normalizer(2)
    for part in np.split(values, cuts):
        normalizer.observe(part)
    count, mean, squares = normalizer.moments.numpy()
    np.testing.assert_allclose(mean, values.mean(axis=0, dtype=float), rtol=1e-9)
    np.testing.assert_allclose(squares / count, values.var(axis=0, dtype=float), rtol=1e-7)
