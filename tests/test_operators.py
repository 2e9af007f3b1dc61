"""Every operator in the table gives eager Paddle's values and gradients."""

import os
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import onnx
import paddle
import pytest
from conftest import needs_compiler
from paddle import nn
from paddle.nn import functional as F

from parl_agents.actors.policies import GraphPolicy, Graphs
from parl_agents.algorithms import Adam
from parl_agents.algorithms.optimizers import flat_gradient
from parl_agents.compile import trace
from parl_agents.compile.graph import UntraceableError
from parl_agents.compile.operators import RULES
from parl_agents.compile.program import Program

pytestmark = needs_compiler


def image(x):
    return x.reshape([2, 2, 3, 4])


def frozen(layer):
    layer.eval()
    for tensor in layer.parameters():
        tensor.set_value(np.random.default_rng(0).uniform(0.5, 1, tensor.shape).astype("float32"))
    return layer


def through(layer, before=lambda x: x):
    def case(x):
        result = layer(before(x))
        return result[0] if isinstance(result, tuple) else result

    case.layer = layer
    return case


def flags_of(x):
    low, high = x < 0.3, x >= -0.3
    both = paddle.logical_or(paddle.logical_and(low, high), paddle.logical_not(x <= 1))
    return (both | (~low & (x > 0.5))) != (x == x.max())


# Each maps x [6, 8] to any tensor.
CASES = {
    "arithmetic": lambda x: (2 - x) * x / (x.abs() + 1) + x[0] - x[:, :1] * 3,
    "powers": lambda x: x**2 + (x.abs() + 1) ** 1.5 + x.square() + x.pow(3),
    "roots": lambda x: (x.abs() + 1).sqrt() + (x.abs() + 1).rsqrt() + (x.abs() + 1).log() + x.exp(),
    "waves": lambda x: x.sin() * x.cos() + x.erf() + x.sign(),
    "tensor_power": lambda x: paddle.pow(x.abs() + 1, x[0]),
    "scale": lambda x: (
        paddle.scale(x, 2.0, 3.0, bias_after_scale=False) + paddle.scale(x, 2.0, 3.0)
    ),
    "activations": lambda x: F.relu(x) + F.elu(x) * F.leaky_relu(x, 0.2) + x.tanh() * F.sigmoid(x),
    "smooth": lambda x: F.gelu(x) + F.gelu(x, True) * F.silu(x) + F.softplus(x, beta=2),
    "more_activations": lambda x: F.swish(x) + F.relu6(5 * x) + x.abs().log1p() + x.floor(),
    "index_sample": lambda x: paddle.index_sample(x, x.argmax(1, keepdim=True)).tile([3]),
    "same_convolution": through(nn.Conv2D(2, 3, 3, padding="same"), image),
    "softmax": lambda x: F.softmax(x) + F.log_softmax(x, axis=0),
    "clip": lambda x: (
        x.clip(-0.5, 0.4) + x.clip(min=0.1) + paddle.maximum(x, -x) * paddle.minimum(x, x * x)
    ),
    "choose": lambda x: paddle.where(flags_of(x), x, -2 * x) + paddle.where(x > 0, x, 1.0),
    "masked_fill": lambda x: x.masked_fill(x > 0, -3.0),
    "reduce": lambda x: x.sum(0) + x.mean(1, keepdim=True) + x.max(0) * x.min() + x.logsumexp(0),
    "count": lambda x: x * (x > 0).sum().astype("float32") + x.std(),
    "shapes": lambda x: image(x).transpose([0, 3, 1, 2]).flatten(1).unsqueeze(0).squeeze(0).T,
    "join": lambda x: paddle.concat([x, x * x], 1) + paddle.stack([x, -x], 2).reshape([6, 16]),
    "split": lambda x: x.split(2, 1)[1] * x.split([1, 4, 3], -1)[1] + x[:, 2:6] + x[1, -1],
    "repeat": lambda x: x[None].expand([2, 6, 8]).reshape([12, 8]) * x.tile([2, 1]),
    "pick": lambda x: (
        paddle.take_along_axis(x, x.argmax(1, keepdim=True), 1) + x[paddle.arange(6), x.argmax(1)]
    ),
    "gather": lambda x: paddle.gather(x, x.argmax(0)) * x.argmax().astype("float32"),
    "one_hot": lambda x: x * F.one_hot(x.argmax(1), 8),
    "constants": lambda x: x * paddle.to_tensor(list(range(8)), "float32") + paddle.full_like(x, 2),
    "detach": lambda x: x * x.detach() + x.clone(),
    "huber": lambda x: F.smooth_l1_loss(x * 2, x * x, reduction="none", delta=0.7),
    "products": lambda x: (
        x @ x.T
        + paddle.matmul(x, x * x, transpose_y=True) @ paddle.matmul(x.T, x, True, True)[:, :6]
    ),
    "stacked_products": lambda x: (
        paddle.bmm(x.reshape([2, 3, 8]), x.reshape([2, 8, 3])) @ x[:3]
        + paddle.matmul(x[:3, :4], x.reshape([2, 3, 2, 4]), transpose_y=True).sum()
    ),
    "convolution": through(nn.Conv2D(2, 3, 2), image),
    "strided_convolution": through(
        nn.Conv2D(1, 3, 3, stride=2, padding=1), lambda x: x[None, None]
    ),
    "blocked_convolutions": through(
        nn.Sequential(
            nn.Conv2D(2, 16, 3, padding=5),
            nn.Conv2D(16, 32, (2, 4), stride=2),
            nn.Conv2D(32, 16, (2, 3)),
            nn.Conv2D(16, 16, 1),
            nn.Conv2D(16, 16, 2, stride=(1, 2), padding=1),
        ),
        image,
    ),
    "deep_convolution": through(
        nn.Conv2D(16, 3, (2, 3), stride=(1, 2)),
        lambda x: (paddle.arange(128.0).reshape([8, 16, 1, 1]) * x).sin(),
    ),
    "pooling": lambda x: F.max_pool2d(x.reshape([2, 1, 4, 6]), 3, stride=2, padding=1),
    "embedding": through(nn.Embedding(8, 3), lambda x: x.argmax(1)),
    "layer_norm": through(frozen(nn.LayerNorm(8))),
    "batch_norm": through(frozen(nn.BatchNorm1D(8))),
    "idle_dropout": through(
        frozen(nn.Sequential(nn.Dropout(0.3), nn.Dropout(0.3, mode="downscale_in_infer")))
    ),
    "gru_cell": through(nn.GRUCell(8, 5)),
    "lstm_cell": through(nn.LSTMCell(8, 5)),
}


# A graph is checked on its first batch, which may hold no ties, zeros or saturated values.
EDGES = np.resize(np.float32([0, 0, 1, -1, -1, 6, -20, -20, 70, 0.5, -17]), (6, 8))
AT_THE_EDGES = {
    "kinks": lambda x: F.relu(x) + F.leaky_relu(x) + F.elu(x, 0.3) + F.relu6(x) + x.abs() + 1,
    "root_of_abs": lambda x: x.abs().sqrt(),
    "tensor_power": lambda x: paddle.pow(x.abs().clip(max=2), x[0].abs().clip(max=2)),
    "clip": lambda x: x.clip(-1, 1) + x.clip(min=0) / 70,
    "pairs": lambda x: paddle.maximum(x, x[0]) - paddle.minimum(x, x[1]),
    "extremes": lambda x: x.min(-1) + x.max(1) + x.min() + x.argmax(1).astype("float32"),
    "masked_logits": lambda x: F.log_softmax(x.masked_fill(x == 0, -np.inf)),
    "log_of_softmax": lambda x: F.softmax(2 * x, axis=0).log(),
    "log_of_sigmoid": lambda x: F.sigmoid(x).log(),
}


def compile_case(case, at_the_edges=False):
    rng = np.random.default_rng(1)
    weight = paddle.create_parameter([6, 8], "float32")
    weight.set_value(EDGES if at_the_edges else rng.normal(size=(6, 8)).astype(np.float32))
    own = case.layer.parameters() if hasattr(case, "layer") else []
    optimizer = Adam([weight, *own], lr=1e-3)

    def function(batch):
        out = case(weight * batch["x"])
        return {"out": out, "loss": (out * out.sin()).sum()}

    batch = {"x": rng.uniform(0.5, 1, (6, 8)).astype(np.float32)}
    if at_the_edges:
        batch["x"][...] = 1
    return (
        Program(function, batch, set(), optimizer.parameters, optimizer),
        function,
        batch,
        optimizer,
    )


@pytest.mark.parametrize("name", CASES)
def test_value_and_gradient_match_eager(name):
    assert_matches_eager(*compile_case(CASES[name]))


@pytest.mark.parametrize("name", AT_THE_EDGES)
def test_they_also_match_at_ties_zeros_and_saturation(name):
    assert_matches_eager(*compile_case(AT_THE_EDGES[name], at_the_edges=True))


def assert_matches_eager(program, function, batch, optimizer):
    compiled = program.run(batch)
    eager = function({"x": paddle.to_tensor(batch["x"])})
    optimizer.clear_grad()
    eager["loss"].backward()
    gradient = flat_gradient(optimizer.parameters).numpy()
    assert np.abs(gradient).max() > 0
    np.testing.assert_allclose(compiled["out"], eager["out"].numpy(), rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(program.gradient, gradient, atol=1e-4 * np.abs(gradient).max())


def test_the_cases_cover_the_table(monkeypatch):
    used = set()

    class Recording(dict):
        def __getitem__(self, name):
            used.add(name)
            return super().__getitem__(name)

    monkeypatch.setattr(trace, "RULES", Recording(RULES))
    for case in CASES.values():
        compile_case(case)
    assert set(RULES) - used == set()


def test_an_attribute_without_an_onnx_form_is_not_ignored():
    with pytest.raises(UntraceableError, match="threshold"):
        compile_case(lambda x: F.softplus(x, threshold=2))


def test_a_thread_that_starts_during_a_trace_is_eager_and_is_heard(capfd):
    def slope():
        os.write(2, b"from the other thread\n")
        x = paddle.to_tensor(3.0, stop_gradient=False)
        (x * x).backward()
        return float(x.grad)

    with trace._recording(paddle.static.Program()), ThreadPoolExecutor(1) as other:
        assert other.submit(slope).result() == 6
    assert capfd.readouterr().err == "from the other thread\n"


def trace_nothing():
    with trace._recording(paddle.static.Program()):
        pass


def step_paddles_optimizer():
    paddle.optimizer.SGD(parameters=nn.Linear(1, 1).parameters()).step()


@pytest.mark.parametrize("work", [trace_nothing, step_paddles_optimizer])
def test_what_would_derail_a_trace_waits_for_its_end(work):
    with ThreadPoolExecutor(1) as other:
        with trace._recording(paddle.static.Program()):
            call = other.submit(work)
            assert wait([call], 0.1).not_done
        call.result(60)


@pytest.mark.parametrize("rows", [1, 5, 16, 24, 32])
def test_the_graph_for_other_processors_has_only_standard_operators_and_the_same_gradient(rows):
    layers = nn.Sequential(nn.Conv2D(3, 16, 4, stride=2), nn.Conv2D(16, 32, 2, stride=2))

    def function(columns):
        return {"loss": layers(columns["x"]).square().mean()}

    batch = {"x": np.random.default_rng(rows).standard_normal((rows, 3, 14, 10), np.float32)}
    program = Program(function, batch, set(), layers.parameters())
    assert not any(node.domain for node in onnx.load_from_string(program.portable.model).graph.node)
    function({"x": paddle.to_tensor(batch["x"])})["loss"].backward()
    elsewhere = GraphPolicy(Graphs.of({"f": program.portable})).functions["f"]
    for outputs in (program.run(batch), elsewhere(batch)):
        expected = flat_gradient(layers.parameters()).numpy()
        np.testing.assert_allclose(outputs["gradient"], expected, atol=1e-5)
