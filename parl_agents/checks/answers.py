"""Asks whatever a training returned for its actions and, if it shows them, its values."""

import dataclasses
import functools
import inspect
import reprlib
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from parl_agents.checks.probe_env import ProbeEnv, as_action, as_numbers
from parl_agents.checks.probes import ACTIONS
from parl_agents.errors import UserError

_VOTES = 25  # A policy may draw its actions.


class NoPolicyError(UserError):
    """What was returned cannot be asked for an action."""


@dataclasses.dataclass(frozen=True)
class Answers:
    """One row for each choice of a probe."""

    actions: np.ndarray
    action_values: np.ndarray | None  # [choices, A]
    state_values: np.ndarray | None  # [choices, 1]
    probabilities: np.ndarray | None  # [choices, A]


def ask(policy: Any, env: ProbeEnv) -> Answers:
    policy = policy if _acts(policy) else getattr(policy, "agent", policy)  # A Run has its agent.
    if not _acts(policy):
        raise NoPolicyError(
            f"The training returned {reprlib.repr(policy)}. Return the policy: a function from an "
            "observation to an action or to each action's value, a network, or an agent with "
            "predict(obs)."
        )

    def replies(function: Callable[[np.ndarray], Any]) -> list[Any]:
        found = []
        for choice in range(env.probe.choices):
            if callable(getattr(policy, "reset", None)):
                policy.reset()  # Each choice is an episode's first step.
            found.append(function(env.observation_of(choice)))
        return found

    def shown(method: str, width: int) -> np.ndarray | None:
        function = getattr(policy, method, None)
        is_method = inspect.isroutine(function) and _takes_one_argument(function)
        return _rows(replies(function), width) if is_method else None  # type: ignore[arg-type]

    act = _acting(policy)
    rounds = [replies(act) for _ in range(_VOTES)]
    votes = np.array([list(map(_action_in, replied)) for replied in rounds])
    actions = np.array([np.bincount(column).argmax() for column in votes.T])
    if (scores := _rows(rounds[0], ACTIONS)) is None:
        return Answers(
            actions, shown("q_values", ACTIONS), shown("value", 1), shown("probabilities", ACTIONS)
        )
    if (scores >= 0).all() and np.allclose(scores.sum(axis=1), 1, atol=1e-4):
        return Answers(actions, None, None, scores)
    return Answers(actions, scores, None, None)


def _acts(policy: Any) -> bool:
    return callable(getattr(policy, "predict", policy))


def _acting(policy: Any) -> Callable[[np.ndarray], Any]:
    act = getattr(policy, "predict", policy)
    paddle, torch = sys.modules.get("paddle"), sys.modules.get("torch")
    if paddle and isinstance(act, paddle.nn.Layer):
        return lambda obs: act(paddle.to_tensor(obs[None]))
    if torch and isinstance(act, torch.nn.Module):
        return lambda obs: act(next(act.parameters()).new_tensor(obs[None]))
    if inspect.isroutine(act) and "deterministic" in inspect.signature(act).parameters:
        return functools.partial(act, deterministic=True)
    return act


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True


def _first(reply: Any) -> Any:
    """Some policies return their memory or a critic's value too."""
    return reply[0] if isinstance(reply, tuple) and reply else reply


def _rows(replies: list[Any], width: int) -> np.ndarray | None:
    rows = [as_numbers(_first(reply)) for reply in replies]
    return np.array(rows) if all(len(row) == width for row in rows) else None


def _action_in(reply: Any) -> int:
    numbers = as_numbers(_first(reply))
    action = int(numbers.argmax()) if len(numbers) == ACTIONS else as_action(numbers)
    if action is None:
        raise NoPolicyError(
            f"The policy answered {reprlib.repr(reply)}. For one observation, return the action, "
            f"0 or 1, or the {ACTIONS} actions' values."
        )
    return action
