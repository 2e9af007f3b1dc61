"""A run's folder, and the checkpoints in it."""

import contextlib
import itertools
import json
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import filelock

from parl_agents.console import say
from parl_agents.errors import UserError
from parl_agents.runs.files import write_text, writing
from parl_agents.runs.state_file import DamagedFileError, read_state, write_state
from parl_agents.settings.algorithms import plain_settings, stored_settings
from parl_agents.settings.files import read_settings_file, to_yaml
from parl_agents.settings.schema import RunConfig
from parl_agents.user_code import short_name

_LOCK = ".lock"
_KEPT_CHECKPOINTS = 2  # So that a damaged one has one before it.


class RunFolder:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.config_path = self.path / "config.yaml"
        self.summary_path = self.path / "summary.json"
        self.curve_path = self.path / "curve.png"
        self.best_path = self.path / "checkpoints" / "best.safetensors"

    @classmethod
    def unused(cls, config: RunConfig) -> "RunFolder":
        """A new folder, runs/ALGORITHM_ENV_TIME."""
        parts = map(short_name, (config.algorithm, config.env))
        stem = "_".join(re.sub(r"[^\w.-]+", "-", part).strip("-") for part in parts)
        stem += time.strftime("_%Y%m%d-%H%M%S")
        for suffix in itertools.chain([""], map("-{}".format, itertools.count(2))):
            path = Path("runs", stem + suffix)
            with writing(path), contextlib.suppress(FileExistsError):
                path.mkdir(parents=True)
                break
        return cls(path)

    def require_empty(self) -> None:
        if self.config_path.exists():
            raise UserError(
                f"{self.path} already holds a run. Choose another --out, or go on with that run: "
                f"--resume {self.path}"
            )
        if self.path.is_file() or any(entry.name != _LOCK for entry in self.path.glob("*")):
            raise UserError(f"{self.path} is not an empty folder. Choose another --out.")

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """The system drops the lock with the process, however that ends."""
        lock = filelock.FileLock(self.path / _LOCK, timeout=0)
        with writing(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise UserError(
                    f"Another process is training in {self.path}. Let it end, or stop it first."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def read_config(self) -> RunConfig:
        if not self.config_path.is_file():
            raise UserError(f"{self.path} is not a run's folder: it has no config.yaml.")
        stored = read_settings_file(self.config_path)
        return stored_settings(stored, f" in {self.config_path}")

    def write_config(self, config: RunConfig) -> None:
        write_text(self.config_path, to_yaml(plain_settings(config)))

    def write_summary(self, summary: dict[str, Any]) -> None:
        write_text(self.summary_path, json.dumps(summary, indent=2) + "\n")

    def checkpoints(self) -> list[Path]:
        """Newest first."""
        pattern = re.compile(r"step-(\d+)\.safetensors")
        found = (pattern.fullmatch(path.name) for path in self.best_path.parent.glob("step-*"))
        names = sorted(((int(match[1]), match[0]) for match in found if match), reverse=True)
        return [self.best_path.with_name(name) for _, name in names]

    def write_checkpoint(self, steps: int, state: dict[str, Any]) -> None:
        path = self.best_path.with_name(f"step-{steps:010d}.safetensors")
        write_state(path, state)
        checkpoints = self.checkpoints()
        for old in checkpoints[checkpoints.index(path) + _KEPT_CHECKPOINTS :]:
            with contextlib.suppress(
                OSError
            ):  # On Windows it may be open. The next save tries again.
                old.unlink()

    def read_latest(
        self, only: Collection[str] | None = None, set_damaged_aside: bool = False
    ) -> dict[str, Any] | None:
        """The newest whole checkpoint, or None if the run died before it wrote any."""
        damaged: list[Path] = []
        for path in self.checkpoints():
            try:
                state = read_state(path, only)
            except DamagedFileError as error:
                say(str(error))
                damaged.append(path)
                continue
            if damaged:
                say(f"Using the checkpoint before it, {path.name}.")
            for bad in damaged if set_damaged_aside else ():
                bad.replace(bad.with_suffix(".damaged"))
            return state
        if damaged:
            raise DamagedFileError(
                f"No checkpoint of {self.path} is whole: {', '.join(p.name for p in damaged)}. "
                "Restore one from a copy, or start a new run."
            )
        return None

    def remove_drafts(self) -> None:
        """What a killed process left half written."""
        for pattern in (".*.safetensors.partial", ".tmp??????"):  # The second is safetensors' own.
            for draft in self.best_path.parent.glob(pattern):
                draft.unlink()
