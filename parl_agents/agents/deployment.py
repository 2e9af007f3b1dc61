"""An agent's greedy policy as a file that runs without this package."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import paddle

from parl_agents.algorithms.optimizers import Tensors
from parl_agents.compile.graph import UntraceableError
from parl_agents.compile.standalone import standalone_model
from parl_agents.compile.trace import TRACEABLE_PADDLE, paddle_can_trace
from parl_agents.errors import UserError
from parl_agents.runs.files import atomically, writing
from parl_agents.spaces import Columns

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent


class _Policy(paddle.nn.Layer):
    """`algorithm.policy` with the environment's own action numbers."""

    def __init__(
        self, agent: "DQNAgent", inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.model, self.preprocess = (
            agent.alg.model,
            agent.alg.preprocess,
        )  # So that they are saved.
        self.policy = agent.alg.policy
        self.first_action = agent.spaces.first_action if agent.spaces else 0
        self.input_names, self.output_names = list(inputs), list(outputs)

    def named(self, columns: Tensors) -> Tensors:
        outputs = self.policy(columns)
        return {**outputs, "action": outputs["action"] + self.first_action}

    def forward(self, tensors: list[paddle.Tensor]) -> Any:
        outputs = self.named({name: tensors[i] for i, name in enumerate(self.input_names)})
        chosen = [outputs[name] for name in self.output_names]
        return chosen if len(chosen) > 1 else chosen[0]


def save_onnx(agent: "DQNAgent", path: Path) -> None:
    if not paddle_can_trace():
        raise UserError(
            f"ONNX export needs Paddle 3 ({TRACEABLE_PADDLE}), and this is {paddle.__version__}. "
            "The run opens on either, so export it there, or pass --format paddle."
        )
    try:
        with agent.evaluating():
            model = standalone_model(_Policy(agent).named, _example(agent, rows=3))
    except UntraceableError as error:
        raise UserError(f"The policy has no ONNX form: it {error}. Try --format paddle.") from error
    with atomically(path) as draft:
        draft.write_bytes(model.SerializeToString())


def save_paddle(agent: "DQNAgent", prefix: Path) -> None:
    example = _example(agent, rows=1)
    shapes: list[list[int | None]] = [[None, *array.shape[1:]] for array in example.values()]
    outputs = ["action", "q"] + ["next_state"] * bool(agent.state_size)
    dtypes = [array.dtype.name for array in example.values()]
    save_paddle_outputs(agent, prefix, list(example), shapes, dtypes, outputs)


def save_paddle_outputs(
    agent: "DQNAgent",
    prefix: Path,
    inputs: list[str],
    shapes: list[list[int | None]],
    dtypes: list[str],
    outputs: list[str],
) -> None:
    specs = list(map(paddle.static.InputSpec, shapes, dtypes, inputs))
    with writing(prefix), agent.evaluating(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        paddle.jit.save(_Policy(agent, inputs, outputs), str(prefix), [specs])


def _example(agent: "DQNAgent", rows: int) -> Columns:
    if agent.spaces:
        columns = agent.spaces.example(rows)
    elif hasattr(agent.alg.model, "obs_shape"):
        columns = {"obs": np.zeros((rows, *np.atleast_1d(agent.alg.model.obs_shape)), np.float32)}
    else:
        raise UserError("Export needs the observation's shape. Set `obs_shape` on your Model.")
    if agent.state_size:
        columns["state"] = np.zeros((rows, agent.state_size), np.float32)
    return columns
