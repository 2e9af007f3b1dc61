"""Reads a failed probe: what was learned beside what is right, and which faults lead there."""

import numpy as np

from parl_agents.checks.answers import Answers
from parl_agents.checks.causes import Cause
from parl_agents.checks.probe_env import ProbeEnv
from parl_agents.checks.probes import ACTIONS, REWARD
from parl_agents.checks.report import paragraph, table

_RARE_SHARE = 0.01
_FLAT_SHARE = 0.2  # Of the range of the right values.


def wrong(env: ProbeEnv, answers: Answers) -> np.ndarray:
    return answers.actions != env.better_actions


def causes(env: ProbeEnv, answers: Answers) -> tuple[Cause, ...]:
    mistakes = wrong(env, answers)
    if _stopped_early(env):
        return (Cause.STOPS_EARLY,)
    unexplored = (Cause.NO_EXPLORATION,) * _hardly_tried(env, mistakes)
    if mistakes.all():  # Too regular for chance. A policy that learns it may stop exploring, too.
        return env.probe.causes + unexplored
    if unexplored:
        return unexplored
    suspects = _fitting_values(env, answers.action_values)
    if env.probe is not REWARD:
        suspects += env.probe.causes[:1]
    return tuple(dict.fromkeys([*suspects, Cause.TOO_SHORT]))


def evidence(env: ProbeEnv, answers: Answers) -> str:
    probe, mistakes = env.probe, wrong(env, answers)
    text = (
        f"{probe.task} gamma is {probe.gamma}. Trained for {env.steps_asked:,} steps, the policy "
        f"takes the worse action in {mistakes.sum()} of the {len(mistakes)} states that pose this "
        "choice, and a shorter training failed too."
    )
    if _stopped_early(env):
        text += f" The loop took only {env.steps_taken:,} of those steps."
    elif _hardly_tried(env, mistakes):
        tried, visits = _tries(env, mistakes)
        text += f" There, training tried the better action {tried:,} times in {visits:,}."
    columns = {
        "state": list(map(str, range(probe.choices))),
        "its action": list(map(str, answers.actions)),
        "right action": list(map(str, env.better_actions)),
    }
    right = _right_values(env)
    if answers.action_values is not None:
        columns |= {"its values": _cells(answers.action_values), "right values": _cells(right)}
    if answers.probabilities is not None:
        columns["its probabilities"] = _cells(answers.probabilities)
    if answers.state_values is not None:
        best = right.max(axis=1, keepdims=True)
        columns |= {"its value": _cells(answers.state_values), "best value": _cells(best)}
    return f"{paragraph(text)}\n\n{table([list(columns), *zip(*columns.values(), strict=True)])}"


def _fitting_values(env: ProbeEnv, values: np.ndarray | None) -> tuple[Cause, ...]:
    """The causes of scattered mistakes, less those that the values rule out."""
    suspects, right = env.probe.unsteady_causes, _right_values(env)
    if values is None:
        return suspects
    if env.probe is REWARD and np.abs(values).mean() < right.min() / 2:
        return (Cause.NOT_APPLIED,)  # They are still where a new network's are.
    if np.ptp(values) < _FLAT_SHARE * np.ptp(right):
        return Cause.BROADCAST, Cause.NOT_CLEARED
    others = [cause for cause in suspects if cause is not Cause.BROADCAST]
    return tuple(sorted(others, key=lambda cause: cause is Cause.NOT_APPLIED))


def _right_values(env: ProbeEnv) -> np.ndarray:  # [choices, A]
    probe, is_better = env.probe, np.eye(ACTIONS, dtype=bool)[env.better_actions]
    offsets = np.array([[probe.offset(choice)] for choice in range(probe.choices)])
    return offsets + np.where(is_better, probe.value(probe.better), probe.value(probe.worse))


def _cells(rows: np.ndarray) -> list[str]:
    return [" ".join(f"{x:5.2f}" if abs(x) < 1e4 else f"{x:.1e}" for x in row) for row in rows]


def _stopped_early(env: ProbeEnv) -> bool:
    return not env.was_copied and env.steps_taken < env.steps_asked / 4


def _tries(env: ProbeEnv, states: np.ndarray) -> tuple[int, int]:
    """How often training took the better action in these states, and how often it was there."""
    return int(env.tries[states, env.better_actions[states]].sum()), int(env.tries[states].sum())


def _hardly_tried(env: ProbeEnv, mistakes: np.ndarray) -> bool:
    tried, visits = _tries(env, mistakes)
    return not env.was_copied and tried < _RARE_SHARE * visits
