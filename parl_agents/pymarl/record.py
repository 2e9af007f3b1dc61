"""The files that Sacred keeps of a run, in `<local_results_path>/sacred/<id>/`."""

import contextlib
import datetime as dt
import itertools
import json
import platform
import time
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import parl_agents
from parl_agents.errors import WriteError
from parl_agents.pymarl.config import Config
from parl_agents.pymarl.console import Transcript
from parl_agents.pymarl.words import Words
from parl_agents.runs.files import write_text, writing

_SECONDS_BETWEEN_WRITES = 10


class Record:
    """Nothing is written before `claim`."""

    path: Path
    token: str  # Names the run's folders in models/ and tb_logs/.

    def __init__(self, config: Config, words: Words, transcript: Transcript) -> None:
        self.results = Path(config.keys.local_results_path).expanduser()
        self.info: dict[str, list[float]] = {}
        self._config = config
        self._transcript = transcript
        self._written_at = 0.0
        self._run: dict[str, Any] = {
            "command": "my_main",
            "experiment": {
                "name": words.name or "pymarl",
                "dependencies": [f"parl-agents=={parl_agents.__version__}"],
            },
            "host": {
                "hostname": platform.node(),
                "os": [platform.system(), platform.release()],
                "python_version": platform.python_version(),
            },
            "meta": {"comment": words.comment} if words.comment else {},
            "result": None,
            "start_time": _now(),
        }

    def claim(self) -> Path:
        """Making the folder is what takes the id, so runs that start at once never share one."""
        parent = self.results / "sacred"
        with writing(parent):
            parent.mkdir(parents=True, exist_ok=True)
            for number in itertools.count(max(numbered_folders(parent), default=0) + 1):
                with contextlib.suppress(FileExistsError):
                    (parent / str(number)).mkdir()
                    break
        self.path = parent / str(number)
        self.token = f"{self._config.keys.name}__{time.strftime('%Y-%m-%d_%H-%M-%S')}_{number}"
        self._run["meta"]["unique_token"] = self.token
        return self.path

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Keeps the status in run.json true, however the block ends."""
        self._write_json("config.json", self._config.plain)
        self._write(status="RUNNING")
        try:
            yield
        except BaseException as error:
            ending: dict[str, Any] = {"status": "INTERRUPTED"}
            if isinstance(error, Exception):
                ending = {"status": "FAILED", "fail_trace": traceback.format_exception(error)}
            with contextlib.suppress(WriteError):  # The first error is the one to show.
                self._write(stop_time=_now(), **ending)
            raise
        self._write(stop_time=_now(), status="COMPLETED")

    def refresh(self) -> None:
        if time.monotonic() - self._written_at >= _SECONDS_BETWEEN_WRITES:
            # On Windows a plotting script that reads a file locks it. The next write catches up.
            with contextlib.suppress(WriteError):
                self._write()

    def _write(self, **fields: Any) -> None:
        self._written_at = time.monotonic()
        self._run |= fields | {"heartbeat": _now()}
        self._write_json("info.json", self.info)
        self._transcript.append_to(self.path / "cout.txt")
        self._write_json("run.json", self._run)

    def _write_json(self, name: str, content: Any) -> None:
        write_text(self.path / name, json.dumps(content, indent=2, sort_keys=True) + "\n")


def numbered_folders(parent: Path) -> dict[int, Path]:
    return {int(p.name): p for p in parent.iterdir() if p.name.isdecimal() and p.is_dir()}


def _now() -> str:
    """In UTC and without a zone, as Sacred writes times."""
    now = dt.datetime.now(dt.timezone.utc)
    return now.replace(tzinfo=None).isoformat(timespec="microseconds")
