"""The seeds that a user asks for."""

import collections
import operator
import re
import unicodedata
from collections.abc import Iterable

from parl_agents.errors import UserError

_MOST = 1000
_HOW = "List them as 0,1,2, or give a range such as 0-4."


def parse_seeds(seeds: str | Iterable[int], may_be_one: bool) -> list[int]:
    if not may_be_one and re.fullmatch(r"\s*\d+\s*", str(seeds)):
        raise UserError(
            f"seeds is {seeds}, which could be a count or one seed. {_HOW} For one, use --seed."
        )
    listed: list[int] = []
    try:
        for seed in _in_text(str(seeds)) if isinstance(seeds, str | int) else seeds:
            listed.append(operator.index(seed))
            if len(listed) > _MOST:
                break
    except (TypeError, ValueError):
        raise UserError(f"Cannot read the seeds {seeds!r}. {_HOW}") from None
    if not 0 < len(listed) <= _MOST:
        raise UserError(f"Name from 1 to {_MOST:,} seeds. {_HOW}")
    seed, count = collections.Counter(listed).most_common(1)[0]
    if count > 1:
        raise UserError(f"The seed {seed} is named twice, and would give the same run. Drop one.")
    return listed


def _in_text(text: str) -> Iterable[int]:
    # NFKC turns the comma of a Chinese keyboard into ours.
    for word in re.findall(
        r"[^\s,\[\]\N{IDEOGRAPHIC COMMA}]+", unicodedata.normalize("NFKC", text)
    ):
        ends = re.fullmatch(r"(\d+)(?:(?:-|\.\.)(\d+))?", word)
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise ValueError(word)
        yield from span
