"""One seed of `train_seeds` in a process of its own, and the two ends of talking to it.

The pipe is taken by the one long call, so steps, messages and a stop pass through small files.
"""

import contextlib
import dataclasses
import signal
import threading
from pathlib import Path
from typing import Any

from parl_agents.envs.registered import registration_of
from parl_agents.processes.child import Child
from parl_agents.processes.shipping import pack, unpack
from parl_agents.training.loop import Listener, Loop
from parl_agents.training.plan import Plan
from parl_agents.training.start import carry_out

POLL_SECONDS = 0.1


class _Mailbox:
    def __init__(self, folder: Path) -> None:
        self.steps = folder / "steps"
        self.messages = folder / "messages"
        self.stop = folder / "stop"


class SeedProcess:
    """`outcome` becomes the run's summary, or None if it was stopped."""

    def __init__(self, plan: Plan, scratch: Path, variables: dict[str, str]) -> None:
        self.plan = plan
        self._mailbox = _Mailbox(scratch)
        self._steps = self._lines_read = 0
        packed = pack((plan, registration_of(plan.parts.env)))
        scratch.mkdir()
        self._mailbox.messages.touch()
        self._child = Child(f"{__name__}:Trainer", variables)
        self.outcome = self._child.submit((packed, scratch))

    def has_begun(self) -> bool:
        """Whether the run has passed all its checks."""
        assert self.plan.folder
        is_claimed = not self.plan.resumes and self.plan.folder.config_path.exists()
        return is_claimed or self._mailbox.steps.exists()

    def steps(self) -> int:
        with contextlib.suppress(OSError, ValueError):  # It is not there yet, or half written.
            self._steps = max(self._steps, int(self._mailbox.steps.read_bytes()))
        return self._steps

    def new_lines(self) -> list[str]:
        text = self._mailbox.messages.read_text(encoding="utf-8", errors="replace")
        lines = text.split("\n")[self._lines_read : -1]
        self._lines_read += len(lines)
        return lines

    def ask_to_stop(self) -> None:
        self._mailbox.stop.touch()

    def close(self) -> None:
        self._child.close(patience=5 if self.outcome.done() else 0)


class Trainer(Listener):
    """The child's handler."""

    shows_progress = True

    def __init__(self) -> None:
        self._ended = threading.Event()

    def __call__(self, message: tuple[bytes, Path]) -> dict[str, Any] | None:
        packed, scratch = message
        self._mailbox = _Mailbox(scratch)
        with contextlib.suppress(SystemExit, KeyboardInterrupt), contextlib.ExitStack() as cleanup:
            messages = self._mailbox.messages.open("a", 1, "utf-8", "backslashreplace")
            cleanup.enter_context(contextlib.redirect_stderr(cleanup.enter_context(messages)))
            cleanup.callback(self._ended.set)
            plan, register = unpack(packed)
            register()
            if plan.resumes:
                cleanup.enter_context(plan.folder.locked())
                plan = dataclasses.replace(plan, checkpoint=plan.folder.read_latest())
            return carry_out(plan, cleanup, self).summary
        return None

    def started(self, loop: Loop) -> None:
        self._exchange(loop)
        threading.Thread(target=self._watch, args=(loop,), daemon=True).start()

    def _watch(self, loop: Loop) -> None:
        while not self._ended.wait(POLL_SECONDS):
            self._exchange(loop)

    def _exchange(self, loop: Loop) -> None:
        """A real signal cannot be sent on Windows, and would kill a process that loads Paddle."""
        with contextlib.suppress(OSError):
            self._mailbox.steps.write_bytes(b"%d" % loop.learner.steps)
        if self._mailbox.stop.exists():
            loop.stop.signal = signal.SIGTERM
