"""The optimiser's step as machine code, against the same step in eager Paddle."""

import numpy as np
import paddle
import pytest

from parl_agents.algorithms import Adam, Algorithm
from parl_agents.algorithms.base import GivenGradient
from parl_agents.algorithms.optimizers import RMSprop
from parl_agents.compile import Update
from parl_agents.compile.trace import paddle_can_trace

pytestmark = pytest.mark.skipif(not paddle_can_trace(), reason="needs the compiled path")


def stepper(sizes, optimizer, compile, **options):
    """Its weights, its optimiser, and a function that steps on a given gradient."""
    ones = paddle.nn.initializer.Constant(1)
    weights = [paddle.create_parameter([n], "float32", default_initializer=ones) for n in sizes]
    algorithm = Algorithm(paddle.nn.ParameterList(weights))
    algorithm.optimizer = optimizer(weights, 0.1, **options)
    return weights, algorithm.optimizer, Update(GivenGradient(algorithm), compile)


@pytest.mark.parametrize("optimizer", [Adam, RMSprop])
@pytest.mark.parametrize("sizes", [[1], [16], [15, 17, 1, 32], [100, 3]])
@pytest.mark.parametrize("limit", [None, 2.0])
def test_it_equals_eager_whatever_is_left_over_from_the_lanes(optimizer, sizes, limit):
    ours, theirs = (stepper(sizes, optimizer, on, max_grad_norm=limit) for on in (True, False))
    for gradient in np.random.default_rng(0).standard_normal((4, sum(sizes)), np.float32):
        for _, _, update in (ours, theirs):
            norm = float(update({"gradient": gradient})["grad_norm"])
            assert norm == pytest.approx(np.linalg.norm(gradient), rel=1e-5)
    assert ours[2].compiled
    tensors = ([*weights, *one.moments.values()] for weights, one, _ in (ours, theirs))
    for compiled, eager in zip(*tensors, strict=True):
        np.testing.assert_allclose(compiled.numpy(), eager.numpy(), rtol=1e-4, atol=1e-6)


def test_a_decayed_moment_becomes_zero_and_not_subnormal():
    _, adam, update = stepper([20], Adam, True)
    update({"gradient": np.ones(20, np.float32)})
    for _ in range(600):  # 0.9 ** 600 is 3e-28.
        update({"gradient": np.zeros(20, np.float32)})
    assert not adam.moments["first"].numpy().any()
    np.testing.assert_allclose(adam.moments["second"].numpy(), 0.999**600, rtol=1e-4)


def test_a_nan_is_not_clipped_away():
    weights, _, update = stepper([20], Adam, True, max_grad_norm=1.0)
    update({"gradient": np.ones(20, np.float32)})
    assert np.isnan(update({"gradient": np.float32([np.nan] + [0] * 19)})["grad_norm"])
    assert np.isnan(weights[0].numpy()).all()


def test_a_rule_with_another_operator_runs_eagerly(capsys):
    class Squashed(RMSprop):
        def rule(self, gradient, moments, rate):
            return {"second": moments["second"], "step": gradient.tanh() * rate}

    weights, _, update = stepper([2], Squashed, True)
    update({"gradient": np.float32([100, -100])})
    np.testing.assert_allclose(weights[0].numpy(), [0.9, 1.1])
    assert "optimiser that uses Tanh" in "".join(capsys.readouterr())


def test_a_tensor_of_one_number_is_not_read_as_a_vector():
    limit = paddle.to_tensor([5.0])
    _, adam, update = stepper([100], Adam, True, max_grad_norm=limit)
    update({"gradient": np.ones(100, np.float32)})
    assert update.compiled
    np.testing.assert_allclose(adam.moments["first"].numpy(), 0.5, rtol=1e-5)
