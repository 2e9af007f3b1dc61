"""An agent's greedy policy as a file that runs without this package."""

import shutil
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import paddle

from parl_agents.agents.base import Agent
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.compile.graph import UntraceableError
from parl_agents.compile.standalone import standalone_model
from parl_agents.compile.trace import STATIC_MODE, TRACEABLE_PADDLE, paddle_can_trace
from parl_agents.errors import UserError
from parl_agents.runs.files import atomically, writing


class _Policy(paddle.nn.Layer):
    """`algorithm.policy` with the environment's own action numbers."""

    def __init__(
        self, agent: Agent, inputs: Sequence[str] = (), outputs: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self.model, self.preprocess = agent.alg.model, agent.alg.preprocess  # So they are saved.
        self.actions = getattr(agent.alg, "actions", None)  # An actor-critic's, with its bounds.
        self.policy = agent.alg.policy
        self.first_action = agent.first_action
        self.input_names, self.output_names = list(inputs), list(outputs)

    def named(self, columns: Tensors) -> Tensors:
        outputs = self.policy(columns)
        return {**outputs, "action": outputs["action"] + self.first_action}

    def forward(self, tensors: list[paddle.Tensor]) -> Any:
        outputs = self.named({name: tensors[i] for i, name in enumerate(self.input_names)})
        chosen = [outputs[name] for name in self.output_names]
        return chosen if len(chosen) > 1 else chosen[0]


def save_onnx(agent: Agent, path: Path) -> None:
    if not paddle_can_trace():
        raise UserError(
            f"ONNX export needs Paddle {TRACEABLE_PADDLE}, and this is {paddle.__version__}. "
            "The run opens on either, so export it there, or pass --format paddle."
        )
    try:
        with agent.evaluating():
            model = standalone_model(_Policy(agent).named, agent.example_inputs(3))
    except UntraceableError as error:
        raise UserError(f"The policy has no ONNX form: it {error}. Try --format paddle.") from error
    with atomically(path) as draft:
        draft.write_bytes(model.SerializeToString())


def save_paddle(agent: Agent, prefix: Path) -> None:
    example = agent.example_inputs(1)
    shapes: list[list[int | None]] = [[None, *array.shape[1:]] for array in example.values()]
    dtypes = [array.dtype.name for array in example.values()]
    save_paddle_outputs(agent, prefix, list(example), shapes, dtypes, agent.policy_outputs)


def save_paddle_outputs(
    agent: Agent,
    prefix: Path,
    inputs: list[str],
    shapes: list[list[int | None]],
    dtypes: list[str],
    outputs: list[str],
) -> None:
    specs = list(map(paddle.static.InputSpec, shapes, dtypes, inputs))
    with writing(prefix), STATIC_MODE, agent.evaluating(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Paddle writes names as UTF-8, which under a GBK locale are another folder's.
        with tempfile.TemporaryDirectory() as draft:
            paddle.jit.save(_Policy(agent, inputs, outputs), str(Path(draft, "_")), [specs])
            prefix.parent.mkdir(parents=True, exist_ok=True)
            for file in Path(draft).iterdir():
                shutil.copyfile(file, f"{prefix}{file.name[1:]}")
