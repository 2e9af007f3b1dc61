"""Forms n-step returns, frame stacks and sequences from the slots of a ring."""

import numpy as np

from parl_agents.replay.ring import Ring
from parl_agents.spaces import Columns


def steps_in_episode(ring: Ring, slots: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The next `most` slots [B, most], and which of them are steps of the same episode."""
    window = ring.ahead(slots[:, None], np.arange(most))
    return window, np.logical_and.accumulate(ring.columns["is_step"].take(window), axis=1)


def returns(ring: Ring, slots: np.ndarray, n_step: int, gamma: float) -> tuple[Columns, np.ndarray]:
    """`action`, `reward` and `discount` [B], and the number of steps that each really spans."""
    columns = ring.columns
    powers = np.power(gamma, np.arange(n_step + 1)).astype(np.float32)
    if n_step == 1:
        reward, spanned = columns["reward"].take(slots), np.ones(len(slots), np.int64)
    else:
        window, alive = steps_in_episode(ring, slots, n_step)
        reward = (columns["reward"].take(window) * alive) @ powers[:-1]
        spanned = alive.sum(axis=1)
    continues = ~columns["is_terminal"].take(ring.ahead(slots, spanned))
    discount = powers.take(spanned) * continues
    return {
        "action": columns["action"].take(slots),
        "reward": reward,
        "discount": discount,
    }, spanned


def observations(ring: Ring, slots: np.ndarray, frame_stack: int, prefix: str = "") -> Columns:
    """Before an episode's start, a stack repeats its first frame, as the environment's does."""
    if frame_stack > 1:
        back = np.minimum(np.arange(frame_stack)[::-1], ring.columns["age"].take(slots)[..., None])
        slots = ring.ahead(slots[..., None], -back)
    names = (name for name in ring.observation_names if name != "mask")
    return {prefix + name: ring.columns[name].take(slots, axis=0) for name in names}


def _next_mask(ring: Ring, slots: np.ndarray) -> Columns:
    return {"next_mask": ring.columns["mask"].take(slots, axis=0)} if "mask" in ring.columns else {}


def transitions(
    ring: Ring, slots: np.ndarray, n_step: int, gamma: float, frame_stack: int
) -> Columns:
    batch, spanned = returns(ring, slots, n_step, gamma)
    last = ring.ahead(slots, spanned)
    batch |= observations(ring, slots, frame_stack)
    return batch | observations(ring, last, frame_stack, "next_") | _next_mask(ring, last)


def sequences(
    ring: Ring,
    slots: np.ndarray,
    n_step: int,
    gamma: float,
    frame_stack: int,
    length: int,
    burn_in: int,
) -> tuple[Columns, np.ndarray]:
    """Up to `length` steps from each slot on, and for each learned step the sequence it is in.

    `obs` is [B, T]; `row` and `next_row` point into it, flattened, for each learned step.
    A slot with less than `burn_in` steps behind it moves to its episode's start and needs none.
    """
    age = ring.columns["age"].take(slots)
    burns_in = age >= burn_in
    starts = ring.ahead(slots, np.where(burns_in, 0, -age))
    window, alive = steps_in_episode(ring, starts, length + n_step - 1)
    spans = alive.sum(axis=1, keepdims=True)
    width = int(spans.max()) + 1
    sequence, step = np.nonzero(alive[:, :length])
    batch, spanned = returns(ring, window[sequence, step], n_step, gamma)
    batch["row"] = sequence * width + step
    batch["next_row"] = batch["row"] + spanned
    batch |= _next_mask(ring, ring.ahead(window[sequence, step], spanned))
    padded = ring.ahead(starts[:, None], np.minimum(np.arange(width), spans))
    batch |= observations(ring, padded, frame_stack)

    earlier = ring.ahead(starts[:, None], np.arange(-burn_in, 1) * burns_in[:, None])
    batch["state"] = ring.columns["state"].take(earlier[:, 0], axis=0)
    if burn_in:
        batch |= observations(ring, earlier[:, :-1], frame_stack, "burn_in_")
        batch["burns_in"] = burns_in.astype(np.float32)[:, None]
    return batch, sequence
