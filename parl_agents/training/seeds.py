"""`train_seeds`: one experiment on several seeds, across the cores."""

import concurrent.futures
import contextlib
import dataclasses
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from parl_agents.console import say, show
from parl_agents.devices import rank_devices, usable_cores
from parl_agents.errors import UserError
from parl_agents.parts import Parts
from parl_agents.plots.comparison import compare
from parl_agents.processes.entry import thread_limits
from parl_agents.processes.link import ChildLostError, ChildRaisedError
from parl_agents.training.plan import Plan
from parl_agents.training.progress import Progress
from parl_agents.training.run import outcome_of
from parl_agents.training.seed_list import parse_seeds
from parl_agents.training.seed_plans import Request
from parl_agents.training.seed_process import POLL_SECONDS, SeedProcess
from parl_agents.training.signals import StopRequest


@dataclasses.dataclass(frozen=True)
class SeedRuns:
    path: Path  # It holds a run `seed-N` for each seed, and `plot` takes it.
    summaries: dict[int, dict[str, Any]] = dataclasses.field(repr=False)  # By seed.


def train_seeds(
    algorithm: Any = None,
    env: Any = None,
    *,
    seeds: str | Iterable[int],
    at_once: int | str | None = None,
    model: Any = None,
    mixer: Any = None,
    out: str | Path | None = None,
    resume: str | Path | None = None,
    config: str | Path | None = None,
    preset: str | None = None,
    **settings: Any,
) -> SeedRuns:
    """`train` for each of `seeds`, such as `range(5)` or "0-4", each in a process of its own.

    `out` and `resume` name the folder that holds them all. `at_once` is how many train at a time;
    by default, as many as the cores allow. If a seed fails, the error comes after the others end.
    """
    listed = parse_seeds(seeds, may_be_one=resume is not None)
    if at_once is not None and not (str(at_once).isdecimal() and int(at_once)):
        raise UserError(f"at_once is a whole number from 1 up, not {at_once!r}.")
    request = Request(listed, Parts(algorithm, env, model, mixer), config, preset, settings)
    if resume is None:
        plans = request.new_plans(out)
    elif out is None or Path(out).resolve() == Path(resume).resolve():
        plans = request.resumed_plans(Path(resume).expanduser())
    else:
        raise UserError("--resume goes on in the seeds' own folder. Drop --out.")
    first = plans[0]
    assert first.folder
    parent, batch = first.folder.path.parent, _Batch(plans, int(at_once or 0))
    try:
        batch.run()
    finally:
        if out is None:
            with contextlib.suppress(OSError):
                parent.rmdir()  # It was made for seeds that never began.
    go_on = request.for_all_seeds(first.resume_command(), first.folder.path)
    if batch.stop():
        say(f"Stopped and saved. To go on:\n  {go_on}" if batch.has_begun else "Stopped.")
        raise batch.stop.as_exception()
    if batch.summaries and not first.config.quiet:
        _print_table(parent)
    if batch.failures:
        causes = "\n".join(f"seed {seed}: {cause}" for seed, cause in batch.failures.items())
        raise UserError(
            f"{len(batch.failures)} of {len(plans)} seeds failed.\n{causes}\n"
            f"All that was saved is kept in {parent}. To go on:\n  {go_on}"
        )
    return SeedRuns(parent, {seed: batch.summaries[seed] for seed in listed})


def _print_table(parent: Path) -> None:
    try:
        show(str(compare([parent])))
    except UserError as error:  # No episode has ended.
        show(f"There is no table: {error}")
    show(f"The runs are in {parent}")


class _Batch:
    """The first seed starts alone, so that a mistake which all would meet is told once."""

    def __init__(self, plans: list[Plan], at_once: int) -> None:
        self.summaries: dict[int, dict[str, Any]] = {}
        self.failures: dict[int, str] = {}  # Each cause in one line.
        self.stop = StopRequest()
        self.has_begun = False
        self._waiting = list(plans)
        self._running: list[SeedProcess] = []
        self._quiet = plans[0].config.quiet
        self._counted: dict[SeedProcess, int] = {}
        config, cores = plans[0].config, usable_cores()
        helpers = (0 if config.cluster else config.actors) + len(rank_devices(config.device))
        self._at_once = min(len(plans), at_once or max(1, cores // (1 + helpers)))
        share = max(1, cores // self._at_once)
        self._variables = thread_limits(share) if self._at_once > 1 else {}

    def run(self) -> None:
        with contextlib.ExitStack() as cleanup:
            scratch = cleanup.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
            total = sum(plan.config.steps for plan in self._waiting)
            progress = cleanup.enter_context(contextlib.closing(Progress(0, total, self._quiet)))
            cleanup.enter_context(self.stop.listening())
            while self._running or (self._waiting and not self.stop()):
                while self._may_start_one():
                    plan = self._waiting.pop(0)
                    process = SeedProcess(
                        plan, Path(scratch, str(plan.config.seed)), self._variables
                    )
                    cleanup.callback(process.close)
                    self._running.append(process)
                outcomes = [process.outcome for process in self._running]
                concurrent.futures.wait(outcomes, POLL_SECONDS, concurrent.futures.FIRST_COMPLETED)
                for process in list(self._running):
                    self._follow(process, progress)

    def _may_start_one(self) -> bool:
        room = self._at_once if self.has_begun else 1
        return bool(self._waiting) and len(self._running) < room and not self.stop()

    def _follow(self, process: SeedProcess, progress: Progress) -> None:
        config, has_ended = process.plan.config, process.outcome.done()
        self.has_begun |= process.has_begun()
        if self.stop():
            process.ask_to_stop()
        else:  # After a stop, each would name a command that resumes only itself.
            for line in process.new_lines():
                say(f"[seed {config.seed}] {line}")
        if has_ended:
            self._running.remove(process)
            process.close()
            self._conclude(process)
        steps = self.summaries.get(config.seed, {}).get("steps") or process.steps()
        if has_ended and not self.stop():
            progress.change_total(steps - config.steps)
        if new_steps := steps - self._counted.get(process, 0):
            self._counted[process] = steps
            progress.advance(new_steps)
            progress.show({"steps": sum(self._counted.values())})

    def _conclude(self, process: SeedProcess) -> None:
        seed = process.plan.config.seed
        try:
            summary = process.outcome.result()
        except (ChildRaisedError, ChildLostError) as error:
            if isinstance(error, ChildLostError):
                self._fail(seed, f"Its process {error}.")
            elif not self.has_begun and not self.stop():
                raise (error.user_error or error) from None
            elif error.user_error:
                self._fail(seed, str(error.user_error), line=0)
            else:
                self._fail(seed, str(error))
            return
        if summary is not None:
            self.summaries[seed] = summary
            if not self._quiet:
                say(f"[seed {seed}] {outcome_of(summary)}.")
        elif not self.stop():
            self._fail(seed, "Its process was told to exit.")

    def _fail(self, seed: int, cause: str, line: int = -1) -> None:
        say(f"[seed {seed}] Failed: {cause.strip()}")
        self.failures[seed] = cause.strip().splitlines()[line]
