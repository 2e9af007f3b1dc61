"""Timing whole processes, and printing tables."""

import argparse
import contextlib
import csv
import dataclasses
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import psutil

ROOT = Path(__file__).resolve().parents[1]
FIRST_SEED = 1000  # The presets were tuned on seeds below 100.
PEERS = ROOT / ".peers"
SKIPPED = 77  # The exit status of a table that cannot be measured here.


@dataclasses.dataclass
class Measured:
    seconds: float
    megabytes: float  # The peak of the process and its children together.
    report: dict[str, Any]


@contextlib.contextmanager
def command_line(
    *tables: Callable[[argparse.Namespace], None],
) -> Iterator[argparse.ArgumentParser]:
    """The block adds options. Then the tables that were asked for are printed."""
    named = {table.__name__: table for table in tables}
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("tables", nargs="+", choices=named)
    parser.add_argument("--peers", default=PEERS / "bin" / "python", help="the peers' Python")
    yield parser
    options = parser.parse_args()
    for name in options.tables:
        named[name](options)


def run_tables(*tables: Callable[[argparse.Namespace], None]) -> None:
    with command_line(*tables):
        pass


def skip(reason: str) -> NoReturn:
    print(f"Not measured: {reason}.", file=sys.stderr)
    sys.exit(SKIPPED)


def measure(command: Sequence[Any]) -> Measured:
    """`report` is the last line of the command's output, if that is JSON."""
    with tempfile.TemporaryFile() as output:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(list(map(str, command)), stdout=output, stderr=subprocess.STDOUT)
        for tick in range(sys.maxsize):
            time.sleep(0.01)
            if process.poll() is not None:
                break
            if tick % 10 == 0:
                peak = max(peak, _resident_bytes(process))
        seconds = time.perf_counter() - start
        output.seek(0)
        text = output.read().decode(errors="replace").strip()
    if process.returncode:
        raise SystemExit(f"{command} failed:\n{text}")
    last_line = text.rpartition("\n")[2]
    return Measured(seconds, peak / 1e6, json.loads(last_line) if last_line[:1] == "{" else {})


def ours(*flags: Any, algorithm: str = "dqn") -> Measured:
    """`parl-agents train` with these flags. `report` is the run's summary, and its `rows`."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "parl_agents", "train", algorithm]
        result = measure([*command, *flags, "--out", folder])
        result.report = json.loads(Path(folder, "summary.json").read_bytes())
        table = Path(folder, "metrics.csv").read_text("utf-8").splitlines()
        result.report["rows"] = list(csv.DictReader(table))
    return result


def peer(python: str, library: str, env: str, seed: int) -> Measured:
    return measure([python, ROOT / "benchmarks" / "peer.py", library, env, seed])


def seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def row(*cells: Any) -> None:
    print("|", " | ".join(map(_text, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    row(*["---"] * len(names))


def _text(cell: Any) -> str:
    return format(cell, ",.2f" if isinstance(cell, float) else "," if isinstance(cell, int) else "")


def _resident_bytes(process: psutil.Process) -> int:
    try:
        return sum(one.memory_info().rss for one in [process, *process.children()])
    except psutil.Error:
        return 0
