"""The errors that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A mistake of the user's. The message names the cause and the fix."""


class NonFiniteError(UserError):
    """A NaN or an infinity came from the environment or the loss."""


class WriteError(UserError):
    """A file could not be written. What stood in its place is untouched."""


class HaltError(UserError):
    """Training cannot go on, but the learner is whole and can be saved."""


class ClosedError(UserError):
    """A live episode, or its whole run, is over."""


class FullError(UserError):
    """Every live session has an open episode."""


class StoppedError(Exception):
    """Leaves a rollout or an evaluation that a signal has made pointless."""


class RankError(UserError):
    """A rank of the data-parallel learner died, hangs or raised."""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or nothing if none is near."""
    nearest = difflib.get_close_matches(name, list(known), n=1, cutoff=0.5)
    return f" Did you mean '{nearest[0]}'?" if nearest else ""
