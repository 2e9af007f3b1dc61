"""Checks that each run in a process of their own, because a broken library can crash or hang."""

import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from parl_agents import devices
from parl_agents.teams import sc2_setup

TIME_LIMIT_SECONDS = 180

# The child takes the caller's search path, so that it imports what the caller would.
_CHILD = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from parl_agents.doctor.probes import answer; answer(*sys.argv[2:])"
)


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    error: str | None = None


def run(probe: Callable[..., object], *arguments: str) -> Outcome:
    """Calls one of this module's probes in a new process."""
    with tempfile.TemporaryDirectory() as folder:
        answer_file = Path(folder, "answer.json")
        search_path = json.dumps([os.path.abspath(entry) for entry in sys.path])
        command = [sys.executable, "-c", _CHILD, search_path, str(answer_file), probe.__name__]
        try:
            child = subprocess.run(
                [*command, *arguments],
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
                timeout=TIME_LIMIT_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            return Outcome(error=f"no answer in {TIME_LIMIT_SECONDS} seconds")
        if answer_file.exists():
            return Outcome(**json.loads(answer_file.read_text(encoding="utf-8")))
    last_words = child.stderr.strip().splitlines()[-3:]
    return Outcome(error="\n".join([f"the process died (status {child.returncode})", *last_words]))


def answer(answer_file: str, probe: str, *arguments: str) -> None:
    """The child's side of `run`. It answers in a file because the libraries print freely."""
    try:
        outcome = Outcome(value=globals()[probe](*arguments))
    except Exception as error:
        outcome = Outcome(error=f"{type(error).__name__}: {error}".strip())
    Path(answer_file).write_text(json.dumps(vars(outcome)), encoding="utf-8")


def version_and_folder(module_name: str) -> tuple[str, str]:
    if module_name == "parl":
        # A plain import of PARL starts processes; this is the one that the package uses.
        from parl_agents import parl as module
    else:
        module = importlib.import_module(module_name)
    return module.__version__, os.path.dirname(module.__file__)


def paddle_self_check() -> None:
    # With several cards the check goes on to test NCCL between them, which no run here needs.
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    os.environ["CUDA_VISIBLE_DEVICES"] = visible.split(",")[0]
    import paddle

    paddle.utils.run_check()


def gpu_count() -> int | None:
    """None for Paddle's CPU build."""
    import paddle

    return paddle.device.cuda.device_count() if paddle.is_compiled_with_cuda() else None


def cpu_error() -> str | None:
    return devices.known_answer_error("cpu")


def gpu_trouble(index: str) -> str | None:
    return devices.gpu_trouble(int(index))


def cuda_advice() -> str:
    return devices.cuda_advice()


def starcraft() -> str:
    """Where the game is and how many maps it has. It is not started."""
    game, maps = sc2_setup.game_folder(), sc2_setup.map_names()
    for name in maps:
        sc2_setup.check_map_file(game, name)
    return f"{game}, with SMAC's {len(maps)} maps"
