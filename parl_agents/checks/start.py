"""`check`: finds what it is given, and runs the probes that suit it until one fails."""

from collections.abc import Iterable
from typing import Any

from parl_agents.checks import environment, guest
from parl_agents.checks.programs import as_program
from parl_agents.checks.report import Report, Result
from parl_agents.checks.scratch import scratch_folder
from parl_agents.checks.trials import Trials
from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError

STEPS = 2_000


def check(
    subject: Any, *, steps: int = STEPS, seed: int = 0, verbose: bool = False, quiet: bool = False
) -> Report:
    """Test a training program, a factory of an agent, or an environment. See docs/check.md.

    `subject` is the thing itself, or its name as `FILE.py:NAME`. `steps` is what each probe gets
    at first. `verbose` shows what your code prints, and `quiet` hides the progress.
    """
    for setting, value, least in (("steps", steps, 1), ("seed", seed, 0)):
        if not isinstance(value, int) or value < least:
            raise UserError(f"{setting} must be a whole number from {least} up, not {value!r}.")
    name = subject if isinstance(subject, str) else getattr(subject, "__name__", "")
    name = name or type(subject).__name__
    found = _load(subject, verbose)
    if program := as_program(found, name):
        with scratch_folder():
            results = _until_failure(Trials(program, steps, seed, verbose, quiet).results())
        return Report(f"{name}, {program.describe()}", results)
    with guest.hosting(verbose):
        results = _until_failure(environment.results(EnvMaker(found), steps, seed))
    return Report(f"{name}, an environment", results)


def _load(subject: Any, verbose: bool) -> Any:
    if not isinstance(subject, str):
        return subject
    if subject.lower().endswith(".py"):
        raise UserError(f"Name the function or class too: {subject}:NAME")
    try:
        with guest.hosting(verbose):
            return EnvMaker(subject).factory
    except guest.ITS_ERRORS as error:
        if isinstance(error, UserError) and not guest.their_frames(error):
            raise
        raise UserError(
            f"Importing {subject.rpartition(':')[0]} failed. Correct this, or move what the file "
            f'runs under `if __name__ == "__main__":`.\n{guest.their_traceback(error)}'
        ) from None


def _until_failure(results: Iterable[Result]) -> tuple[Result, ...]:
    seen = []
    for result in results:
        seen.append(result)
        if result.causes:
            break
    return tuple(seen)
