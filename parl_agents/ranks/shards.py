"""Cuts a batch into one shard for each rank, and joins what the ranks report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from parl_agents.spaces import Columns

_FOR_THE_WHOLE_BATCH = ("noise", "epsilon")
_FOR_EACH_SEQUENCE = ("obs", "burn_in_obs", "state", "burns_in")
_FOR_EACH_TEAM_STEP = ("reward", "terminated", "start", "q")


class Shard(NamedTuple):
    columns: Columns
    steps: int  # Those that its loss averages over.
    share: float  # Of the batch's steps.


def size_of(batch: Columns) -> int:
    """The episodes, sequences or steps: what a shard takes whole."""
    if "widths" in batch:
        return int(batch["widths"][0])
    return len(batch["state"]) if "row" in batch else _steps_in(batch)


def split(batch: Columns, count: int) -> list[Shard]:
    cut = _episodes if "widths" in batch else _sequences if "row" in batch else _steps
    common = {name: array for name, array in batch.items() if name in _FOR_THE_WHOLE_BATCH}
    divisible = {name: array for name, array in batch.items() if name not in common}
    parts = [cut(divisible, rank, count) | common for rank in range(count)]
    return [Shard(part, _steps_in(part), _steps_in(part) / _steps_in(batch)) for part in parts]


def join(outputs: Sequence[Columns], shards: Sequence[Shard]) -> Columns:
    """An output for each step is put end to end. Any other becomes the mean, weighted by steps."""
    joined = {}
    for name in set.intersection(*map(set, outputs)):
        pairs = [(output[name], shard) for output, shard in zip(outputs, shards, strict=True)]
        if all(value.shape[:1] == (shard.steps,) for value, shard in pairs) and name != "loss":
            joined[name] = np.concatenate([value for value, _ in pairs])
        else:
            joined[name] = np.asarray(sum(float(v.mean()) * shard.share for v, shard in pairs))
    return {name: joined[name] for name in outputs[0] if name in joined}


def _steps_in(batch: Columns) -> int:
    return len(batch["reward" if "reward" in batch else "advantage"])


def _span(batch: Columns, rank: int, count: int) -> slice:
    return slice(size_of(batch) * rank // count, size_of(batch) * (rank + 1) // count)


def _steps(batch: Columns, rank: int, count: int) -> Columns:
    span = _span(batch, rank, count)
    return {name: array[span] for name, array in batch.items()}


def _sequences(batch: Columns, rank: int, count: int) -> Columns:
    span = _span(batch, rank, count)
    width = next(array for name, array in batch.items() if name.startswith("obs")).shape[1]
    first_row = span.start * width
    steps = (first_row <= batch["row"]) & (batch["row"] < span.stop * width)
    shard = {
        name: array[span if name.partition(".")[0] in _FOR_EACH_SEQUENCE else steps]
        for name, array in batch.items()
    }
    return shard | {name: shard[name] - first_row for name in ("row", "next_row")}


def _episodes(batch: Columns, rank: int, count: int) -> Columns:
    """They are sorted by length, so dealing them out in turn gives the ranks like work."""
    widths = batch["widths"]
    slots = np.concatenate([np.arange(width) for width in widths]) % count == rank
    steps = slots[batch["start"]]
    shard = {
        name: array[steps if name in _FOR_EACH_TEAM_STEP else slots]
        for name, array in batch.items()
        if name != "widths"
    }
    own_widths = (widths[widths > rank] - rank + count - 1) // count
    return shard | {"start": slots.cumsum()[shard["start"]] - 1, "widths": own_widths}
