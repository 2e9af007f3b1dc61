"""Writes a greedy policy as one ONNX file, or in Paddle's inference format."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from parl_agents.errors import UserError
from parl_agents.loading import open_run
from parl_agents.parts import Parts
from parl_agents.runs.files import require_new_file

if TYPE_CHECKING:
    from parl_agents.agents.base import Agent

_PADDLE_SUFFIXES = (".json", ".pdmodel", ".pdiparams", ".pdiparams.info")


def export(
    agent: "Agent | str | Path",
    out: str | Path,
    format: str = "onnx",
    *,
    checkpoint: str = "latest",
    model: Any = None,
    algorithm: Any = None,
    mixer: Any = None,
) -> list[Path]:
    """Export an agent or a run, and return the files written. docs/export.md names the inputs."""
    out = Path(out).expanduser()
    if format not in ("onnx", "paddle"):
        raise UserError(f"format must be 'onnx' or 'paddle', not {format!r}.")
    files = [out] if format == "onnx" else [Path(f"{out}{suffix}") for suffix in _PADDLE_SUFFIXES]
    for file in files:
        require_new_file(file)
    opened: Any = agent
    if isinstance(agent, str | os.PathLike):
        command = ["export", "--out", str(out), "--format", format]
        opened = open_run(agent, checkpoint, Parts(algorithm, None, model, mixer), command)

    from parl_agents.agents import deployment  # Loads Paddle.

    (deployment.save_onnx if format == "onnx" else deployment.save_paddle)(opened, out)
    return [file for file in files if file.exists()]
