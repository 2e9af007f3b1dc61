"""An exported policy gives the agent's greedy actions."""

from pathlib import Path

import numpy as np
import onnxruntime
import paddle
import pytest
import tasks
from conftest import needs_compiler, quick_train, succeed
from gymnasium import spaces
from paddle import nn
from tasks import Cue, TemptingInObservation, Walk

import parl_agents as pa
from parl_agents.cli import main
from parl_agents.compile.trace import paddle_can_trace
from parl_agents.models import Model

pytestmark = pytest.mark.usefixtures("no_curve")
MIXED = spaces.Dict(
    view=spaces.Box(0, 255, (9, 7, 3), np.uint8),
    cell=spaces.Discrete(5, start=2),
    xy=spaces.Box(0, 9, (2,)),
    seed=0,
)


class Flattening(Model):
    def __init__(self, size, actions):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(size, 8), nn.BatchNorm1D(8), nn.Dropout(), nn.Linear(8, actions)
        )

    def forward(self, obs):
        return self.layers(obs.reshape([obs.shape[0], -1]))


POLICIES = {
    "normalised rainbow": {"env": Walk, "preset": "rainbow", "normalize_observations": True},
    "masked": {"env": TemptingInObservation},
    "recurrent": {"env": Cue, "recurrent": True},
    "mixed and stacked": {
        "env": tasks.guess_from(MIXED, MIXED.sample(), MIXED.sample()),
        "frame_stack": 2,
    },
    "own model": {"env": Walk, "model": Flattening},
}


def load_onnx(path):
    session = onnxruntime.InferenceSession(path)
    return lambda inputs: session.run(None, inputs)


def load_paddle(path):
    policy = paddle.jit.load(path)
    return lambda inputs: [out.numpy() for out in policy(*map(paddle.to_tensor, inputs.values()))]


@pytest.mark.parametrize(
    ("format", "load"),
    [pytest.param("onnx", load_onnx, marks=needs_compiler), ("paddle", load_paddle)],
)
@pytest.mark.parametrize("name", POLICIES)
def test_the_export_acts_as_the_agent_does(name, format, load, capsys):
    settings = POLICIES[name]
    run = quick_train(**settings, steps=200)
    capsys.readouterr()
    pa.export(run.path, "policy", format, model=settings.get("model"))
    assert "one observation" not in capsys.readouterr().err
    policy, agent = load("policy"), run.agent
    space = pa.make_env(settings["env"], frame_stack=run.config.frame_stack).observation_space
    space.seed(0)
    for rows in (1, 6):
        agent.reset()
        state = (
            {"state": np.zeros((rows, agent.state_size), np.float32)} if agent.state_size else {}
        )
        for step in range(4):
            observations = [space.sample() for _ in range(rows)]
            inputs, mask = agent.spaces.columns(observations), None
            if agent.spaces.masked:
                inputs["mask"] = mask = np.arange(3) != np.arange(step, step + rows)[:, None] % 3
            action, q, *memory = policy(inputs | state)
            np.testing.assert_allclose(q, agent.q_values(observations), atol=1e-5)
            assert action.tolist() == agent.predict(observations, mask).tolist()
            state = dict(zip(state, memory, strict=True))


@needs_compiler
def test_the_file_needs_only_onnx_runtime_and_is_never_overwritten():
    run = quick_train(Walk, steps=200)
    assert main(["export", str(run.path), "--out", "policy.onnx"]) == 0
    program = """
import numpy, onnxruntime
session = onnxruntime.InferenceSession("policy.onnx")
print(*session.run(["action"], {"obs": numpy.float32([[1, 0]])})[0])
"""
    assert int(succeed("-c", program).stdout) == run.agent.predict([1, 0])
    assert main(["export", str(run.path), "--out", "policy.onnx"]) == 2


@pytest.mark.skipif(paddle_can_trace(), reason="for Paddle 2.6")
def test_onnx_says_that_it_needs_paddle_3():
    with pytest.raises(pa.UserError, match="needs Paddle 3"):
        pa.export(quick_train(Walk, steps=10).agent, "policy.onnx")
    assert not Path("policy.onnx").exists()
