"""Trains a program on each probe in turn, and gives a probe that fails longer tries."""

import contextlib
import dataclasses
import itertools
import sys
from collections.abc import Iterator

from parl_agents.checks import blame, guest
from parl_agents.checks.agent_loop import NoAgentError
from parl_agents.checks.answers import Answers, NoPolicyError, ask
from parl_agents.checks.causes import Cause
from parl_agents.checks.probe_env import EndlessError, NoResetError, ProbeEnv
from parl_agents.checks.probes import PROBES, Probe
from parl_agents.checks.programs import Program
from parl_agents.checks.report import Result
from parl_agents.console import say
from parl_agents.seeding import Purpose, Seeds, borrowed_globals

_LENGTHS = (1, 4, 12, 24)  # Of the tries, as multiples of `steps`.
_SLOWEST_PACE = 2


@dataclasses.dataclass(frozen=True)
class _Trial:
    env: ProbeEnv
    outcome: Answers | BaseException
    old_error: BaseException | None = None  # If the interface that it expects is not clear.

    def result(self) -> Result:
        env, outcome = self.env, self.outcome
        name, question = env.probe.name, env.probe.question
        if not isinstance(outcome, Answers):
            text = guest.their_traceback(outcome)
            if self.old_error:
                old_text = guest.their_traceback(self.old_error)
                text = f"With Gymnasium's interface:\n{text}\n\nWith the old one:\n{old_text}"
            cause = Cause.NO_RESET if isinstance(outcome, NoResetError) else Cause.RAISED
            return Result(name, question, text, (cause,))
        if blame.wrong(env, outcome).any():
            return Result(name, question, blame.evidence(env, outcome), blame.causes(env, outcome))
        return Result(name, question)

    @property
    def progress(self) -> tuple[int, bool]:
        """How far the code came. A loop of the other kind fails soon, often as it unpacks."""
        unpacks = isinstance(self.outcome, ValueError) and "to unpack" in str(self.outcome)
        return self.env.resets + self.env.steps_taken, not unpacks


class Trials:
    def __init__(self, program: Program, steps: int, seed: int, verbose: bool, quiet: bool) -> None:
        self.program, self.steps, self.verbose, self.quiet = program, steps, verbose, quiet
        self._seeds = map(Seeds(seed, Purpose.TRAINING_EPISODES).__getitem__, itertools.count())
        self._pace = 0  # The place in _LENGTHS at which a probe starts.

    def results(self) -> Iterator[Result]:
        for number, probe in enumerate(PROBES, 1):
            self._announce(f"Probe {number} of {len(PROBES)}: {probe.name}")
            yield self._result(probe)

    def _result(self, probe: Probe) -> Result:
        """Two tries or, where a slow start may be all that is wrong, three."""
        first = self._pace
        for pace in range(first, len(_LENGTHS)):
            steps, seed = self.steps * _LENGTHS[pace], next(self._seeds)
            if pace > first:
                self._announce(f"  again, with {steps:,} steps and another seed")
            trial = self._try(probe, steps, seed)
            if probe is PROBES[0] and pace == first and self.program.has_own_loop:
                trial = self._in_either_interface(trial, seed)
            result = trial.result()
            if not result.causes and probe.sets_pace:
                self._pace = min(pace, _SLOWEST_PACE)
            may_be_slow = probe.sets_pace and Cause.TOO_SHORT in result.causes
            goes_on = pace == first or (may_be_slow and pace < _SLOWEST_PACE)
            if not (result.causes and goes_on and isinstance(trial.outcome, Answers)):
                break
        return result

    def _in_either_interface(self, new: _Trial, seed: int) -> _Trial:
        """A loop that is written for the other interface fails within its first episode."""
        if isinstance(new.outcome, Answers) or new.env.steps_taken > new.env.probe.time_limit:
            return new
        self.program.takes_four_values = True
        old = self._try(new.env.probe, new.env.steps_asked, seed)
        if isinstance(old.outcome, Answers) or old.progress > new.progress:
            return old
        self.program.takes_four_values = False
        is_tie = old.progress == new.progress and str(old.outcome) != str(new.outcome)
        return dataclasses.replace(new, old_error=old.outcome) if is_tie else new

    def _try(self, probe: Probe, steps: int, seed: int) -> _Trial:
        env = ProbeEnv(probe, steps, seed)
        try:
            with guest.hosting(self.verbose), _seeded(seed):
                return _Trial(env, ask(self.program(env, seed), env))
        except (EndlessError, NoAgentError, NoPolicyError):
            raise
        except guest.ITS_ERRORS as error:
            return _Trial(env, error)

    def _announce(self, text: str) -> None:
        if not self.quiet:
            say(text)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    if paddle := sys.modules.get("paddle"):
        paddle.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)
    with borrowed_globals(seed):
        yield
