"""Turns what users pass to `predict` and `learn` into checked columns."""

import math
import reprlib
from collections.abc import Callable
from typing import Any

import numpy as np

from parl_agents.errors import NonFiniteError, UserError
from parl_agents.spaces import Columns, Spaces, mask_inside, rows_of

_ZERO = np.float32(0)


class Inputs:
    """Without `spaces`, observations are float32 arrays, and `values_for` shows what fits."""

    def __init__(
        self, spaces: Spaces | None, values_for: Callable[[Columns], np.ndarray] | None = None
    ) -> None:
        self._spaces = spaces
        self._values_for = values_for
        self._is_single: dict[tuple[int, ...], bool] = {}
        self._actions = spaces  # Without them, only the number of actions, once it is known.
        self._explored_with_masks: bool | None = None

    def observations(self, obs: Any, mask: Any = None) -> tuple[Columns, bool]:
        """The columns of one observation or of a sequence of them, and whether it was one."""
        if self._spaces:
            single = self._spaces.is_one(obs)
            rows = [obs] if single else obs
            columns = self._spaces.columns(rows)
            if mask is None and mask_inside(rows[0]) is not None:
                return columns | {
                    "mask": self._spaces.mask_column(list(map(mask_inside, rows)))
                }, single
        else:
            array = _floats(obs, "obs")
            if (single := self._is_single.get(array.shape)) is None:  # type: ignore[assignment]
                single = self._is_single[array.shape] = self._probe(array)
            columns = {"obs": array[None] if single else array}
        if mask is not None:
            columns["mask"] = self._mask([mask] if single else mask, rows_of(columns))
        return columns, single

    def to_act_on(self, obs: Any, mask: Any, explore: bool) -> tuple[Columns, bool]:
        """`observations`, each of which must leave a legal action."""
        columns, single = self.observations(obs, mask)
        assert self._actions
        if "mask" in columns and not self._actions.allows_some(columns["mask"]).all():
            raise UserError("The mask allows no action.")
        if explore and not self._explored_with_masks:
            self._explored_with_masks = "mask" in columns
        return columns, single

    def require_mask(self, batch: Columns, name: str, call: str) -> None:
        """Learning as if all actions were legal would quietly give wrong targets or ratios."""
        needed = self._explored_with_masks
        if name not in batch and (
            self._spaces and self._spaces.masked if needed is None else needed
        ):
            raise UserError(
                f"This agent acts under action masks, so learning needs them too. Pass `{name}=` "
                f"to {call}, with every flag set where any action is legal."
            )

    def steps(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        next_mask: Any,
        gamma: float,
    ) -> Columns:
        batch, following, steps = self.transitions(
            obs, action, reward, next_obs, terminated, next_mask=next_mask
        )
        batch.pop("mask", None)
        steps["discount"] = np.where(steps.pop("terminated"), _ZERO, np.float32(gamma))
        return batch | {"next_" + name: column for name, column in following.items()} | steps

    def transitions(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        mask: Any = None,
        next_mask: Any = None,
    ) -> tuple[Columns, Columns, Columns]:
        """The observations, those that followed, and `action`, `reward` and `terminated`."""
        seen, _ = self.observations(obs, mask)
        following, _ = self.observations(next_obs, next_mask)
        assert self._actions
        steps = {
            "action": self._actions.action_column(action),
            "reward": _floats(reward, "reward").ravel(),
            "terminated": np.asarray(terminated, bool).ravel(),
        }
        every = seen | {"next_" + name: column for name, column in following.items()} | steps
        for name, array in every.items():
            if len(array) != len(steps["action"]):
                sizes = ", ".join(f"{name} {len(array)}" for name, array in every.items())
                raise UserError(
                    f"learn() takes arrays with one row for each step, but got: {sizes}."
                )
            if array.dtype.kind == "f" and not math.isfinite(np.vdot(array, array)):
                raise NonFiniteError(f"`{name}` holds NaN or infinity. Nothing was learned.")
        return seen, following, steps

    def flags(self, values: Any, rows: int) -> np.ndarray:
        if np.size(values) != rows:
            raise UserError(f"Expected a flag for each of {rows} steps, but got {np.size(values)}.")
        return np.asarray(values, bool).ravel()

    def conform(self, batch: Columns) -> None:
        """Give the observations from a buffer that was filled by hand the types that are needed."""
        types = {leaf.name: leaf.dtype for leaf in self._spaces.leaves} if self._spaces else {}
        for name in ("obs", "next_obs"):
            if name in batch:
                batch[name] = batch[name].astype(types.get("obs", "float32"), copy=False)

    def _mask(self, masks: Any, rows: int) -> np.ndarray:
        assert self._actions is not None
        if self._actions.continuous:
            raise UserError("Continuous actions take no mask.")
        column = (
            self._actions.mask_column(masks)
            if self._actions.action_array
            else np.asarray(masks, bool)
        )
        if column.shape != (rows, self._actions.n_actions):
            raise UserError(
                f"Expected a mask of {self._actions.n_actions} flags for each of {rows} "
                f"observation(s), but got shape {column.shape}."
            )
        return column

    def _probe(self, array: np.ndarray) -> bool:
        """It is a batch if the model gives a row of values for each of its rows."""
        assert self._values_for
        failure: object = "it gave another number of rows"
        for single in (False, True) if array.ndim > 1 else (True,):
            batch = array[None] if single else array
            try:
                values = self._values_for({"obs": batch})
            except Exception as error:
                failure = str(error).strip()[:300]
                continue
            if values.ndim == 2 and len(values) == len(batch):
                self._actions = Spaces((), values.shape[1])
                return single
        raise UserError(f"The model cannot take observations of shape {array.shape}: {failure}")


def _floats(values: Any, name: str) -> np.ndarray:
    try:
        return np.asarray(values, np.float32)
    except (TypeError, ValueError):
        raise UserError(
            f"Expected `{name}` to be an array of numbers, but got {reprlib.repr(values)}. "
            "(Gymnasium's reset() returns the observation and a dict.)"
        ) from None
