"""Sound loops around a user's agent, so that a failed probe is the agent's fault."""

import inspect
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from parl_agents.checks.probe_env import ProbeEnv, as_action
from parl_agents.errors import UserError
from parl_agents.replay import ReplayBuffer

_BATCH_SIZE, _LEARNING_STARTS, _REPLAY_SIZE = 64, 100, 20_000
_ROLLOUT_STEPS = 32
_METHODS = ("sample", "predict", "learn")


class NoAgentError(UserError):
    """What the factory returned is not an agent."""


class _Step(NamedTuple):
    obs: np.ndarray
    action: Any
    reward: Any
    next_obs: np.ndarray
    terminated: bool
    truncated: bool


def train_agent(agent: Any, env: ProbeEnv, steps: int, seed: int) -> Any:
    if missing := [name for name in _METHODS if not callable(getattr(agent, name, None))]:
        raise NoAgentError(
            f"The factory returned a {type(agent).__name__} with no {' and no '.join(missing)}. An "
            "agent has sample(obs), predict(obs) and learn(obs, action, reward, next_obs, "
            "terminated). A training program is train(env, steps, gamma)."
        )
    if getattr(agent, "ON_POLICY", False):
        _learn_from_fresh_steps(agent, _play(agent, env, steps))
    else:
        _learn_from_replay(agent, _play(agent, env, steps), ReplayBuffer(_REPLAY_SIZE, seed=seed))
    return agent


def _play(agent: Any, env: ProbeEnv, steps: int) -> Iterator[_Step]:
    is_over = True
    for _ in range(steps):
        if is_over:
            obs, _info = env.reset()
            if callable(getattr(agent, "reset", None)):
                agent.reset()
        action = agent.sample(obs)
        next_obs, reward, terminated, truncated, _info = env.step(action)
        yield _Step(obs, as_action(action), np.float32(reward), next_obs, terminated, truncated)
        obs, is_over = next_obs, terminated or truncated


def _learn_from_replay(agent: Any, steps: Iterator[_Step], replay: ReplayBuffer) -> None:
    for count, step in enumerate(steps, 1):
        replay.append(*step)
        if count >= _LEARNING_STARTS:
            agent.learn(*replay.sample_batch(_BATCH_SIZE))


def _learn_from_fresh_steps(agent: Any, steps: Iterator[_Step]) -> None:
    takes_cuts = "truncated" in inspect.signature(agent.learn).parameters
    rollout = []
    for step in steps:
        rollout.append(step)
        if len(rollout) == _ROLLOUT_STEPS:
            *columns, truncated = map(np.array, zip(*rollout, strict=True))
            agent.learn(*columns, **({"truncated": truncated} if takes_cuts else {}))
            rollout.clear()
