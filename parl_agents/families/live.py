"""Puts a single agent's learner together with live sessions."""

import contextlib
import dataclasses
import datetime as dt
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.acting.step_source import env_maker
from parl_agents.console import say
from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.families import Assembly, solo
from parl_agents.realtime.answering import prompt_threads
from parl_agents.realtime.clock import Rules, VirtualClock, WallClock
from parl_agents.realtime.feed import LiveFeed
from parl_agents.realtime.hub import POLL_SECONDS, Hub
from parl_agents.realtime.making import SourceMaker
from parl_agents.realtime.own_loop import OwnLoop
from parl_agents.realtime.policy import RestingPolicy
from parl_agents.realtime.reading import Reader, action_space_of, spaces_of, unstacked
from parl_agents.realtime.sessions import Sessions, ThreadedSessions, VirtualSessions
from parl_agents.realtime.sources import Clocked, LiveSource
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.schema import RunConfig
from parl_agents.spaces import Spaces

if TYPE_CHECKING:
    from parl_agents.training.plan import Plan

_SEGMENT_STEPS = 16


def assemble(plan: "Plan", cleanup: contextlib.ExitStack) -> Assembly:
    config = plan.config = _with_sessions(plan)
    rules, clock = Rules.of(config), WallClock() if config.clock == "wall" else VirtualClock()
    maker = env_maker(config, plan.parts.env, config.env_kwargs)
    new_source = cleanup.enter_context(contextlib.closing(SourceMaker(maker, rules, clock)))
    source, start = new_source.first, plan.start()
    is_simulated = isinstance(source, Clocked) and not clock.is_real
    if new_source.is_one_object and config.sessions > 1 and not isinstance(source, OwnLoop):
        raise UserError("One object cannot be several sessions. Pass its class or a factory.")
    reader = _reader(source, msgspec.convert(start["spaces"], Spaces) if start else None, config)
    rollout = getattr(config, "rollout_steps", _SEGMENT_STEPS)
    segment = rollout if base_of(config) == "a3c" else min(rollout, _SEGMENT_STEPS)
    hub = Hub(reader, rules, clock, config.sessions, config.seed, segment)
    cleanup.callback(hub.close)
    steps_left = config.steps - (plan.checkpoint["learner"]["steps"] if plan.checkpoint else 0)
    if not is_simulated:
        hub.steps_needed = steps_left
    sessions = None
    if not isinstance(source, OwnLoop):
        sessions = (VirtualSessions if is_simulated else ThreadedSessions)(hub, new_source)
        cleanup.callback(sessions.close)
        sessions.prepare()
    if reader.frames is None:
        _await_first_observation(hub, sessions, config)
    hub.check_default_action()
    solo.check_spaces(config, reader.spaces, start)
    learner, device = solo.build_learner(plan, reader.spaces, start, cleanup)
    agent: Any = learner.agent
    config = plan.config
    if clock.is_real and not (sessions and sessions.is_started):
        solo.warm_up(agent)
    backlog = max(rollout * config.sessions, getattr(config, "train_every_steps", 0))
    feed = LiveFeed(hub, sessions, learner, plan.parts, backlog)
    feed.reward_threshold = getattr(source, "reward_threshold", None)
    if isinstance(source, OwnLoop):
        feed.on_live = lambda: source.hub.set_result(hub)
    if clock.is_real:
        cleanup.enter_context(prompt_threads(config.sessions if sessions else 0))
    if not config.quiet:
        say(_introduction(config, steps_left))
    # A session plays training data, so held-out data needs copies on any clock.
    if (is_simulated and not maker.is_instance) or maker.held_out() is not maker:
        return Assembly(
            feed, learner, solo.Examiner(agent, maker, feed.reward_threshold, cleanup), device
        )
    if is_simulated and config.eval_episodes:
        raise UserError(
            "Evaluation needs a second environment. Pass its class, or eval_episodes=0."
        )
    return Assembly(feed, learner, feed, device)


def evaluate(agent: Any, maker: EnvMaker, seeds: Sequence[int]) -> list[Episode]:
    """Greedy episodes of a live source, in as many sessions as the agent's run had."""
    config, clock = agent.config or RunConfig(), WallClock()
    if agent.spaces is None:
        raise UserError("An agent that was built by hand needs an environment. Pass a LiveEnv.")
    rules = dataclasses.replace(Rules.of(config), delay=0.0, jitter=0.0)
    with contextlib.ExitStack() as cleanup:
        new_source = cleanup.enter_context(contextlib.closing(SourceMaker(maker, rules, clock)))
        reader = _reader(new_source.first, agent.spaces, config)
        solo.require_same_spaces(agent.spaces, reader.spaces)
        count = 1 if new_source.is_one_object else min(max(1, config.sessions), len(seeds))
        hub = Hub(reader, rules, clock, count)
        sessions = ThreadedSessions(hub, new_source)
        cleanup.callback(sessions.close)
        sessions.prepare()
        hub.answering.start(RestingPolicy(agent).decide)
        hub.steps_needed = 0  # So the sessions play only the exam.
        sessions.start()
        return hub.examine(seeds, sessions.advance)


def _with_sessions(plan: "Plan") -> RunConfig:
    """A live source needs no `sessions` to be recognised."""
    config = plan.config
    if config.sessions:
        return config
    for name in sorted(plan.chosen & {"actors", "num_envs"}):
        raise UserError(f"A live source runs in sessions. Set sessions in place of {name}.")
    episodes = config.eval_episodes if "eval_episodes" in plan.chosen else 0
    return msgspec.structs.replace(config, sessions=1, actors=0, num_envs=1, eval_episodes=episodes)


def _reader(source: LiveSource, trained: Spaces | None, config: RunConfig) -> Reader:
    stored = unstacked(trained, config.frame_stack) if trained else None
    return Reader(_frames(source, stored), source.action_space, config.frame_stack)


def _frames(source: LiveSource, stored: Spaces | None) -> Spaces | None:
    """One frame's spaces, as declared or else as stored. None leaves them to the first episode."""
    if source.observation_space is not None and source.action_space is not None:
        declared = spaces_of(source.observation_space, source.action_space)
        return msgspec.structs.replace(declared, masked=bool(stored and stored.masked))
    if stored is None and (source.action_space is None or isinstance(source, OwnLoop)):
        needed = "observation_space and " * isinstance(source, OwnLoop)
        raise UserError(f"A live source needs its {needed}action_space, such as Discrete(3) or 3.")
    if stored and source.action_space is not None:
        found = spaces_of(action_space_of(1), source.action_space)
        return msgspec.structs.replace(found, leaves=stored.leaves, masked=stored.masked)
    return stored


def _await_first_observation(hub: Hub, sessions: Sessions | None, config: RunConfig) -> None:
    """Paddle loads first, so that the first decision waits only for the network to be built."""
    assert sessions
    solo.load_paddle(config)
    sessions.start()
    while not hub.reader.has_seen.wait(POLL_SECONDS):
        hub.stop_holding_episodes()
        sessions.advance()
    if not config.quiet:
        say(f"From the first observation: {hub.reader.spaces.describe()}.")


def _introduction(config: RunConfig, steps: int) -> str:
    line = f"Sessions: {config.sessions} on the {config.clock} clock"
    if config.clock != "wall":
        return f"{line}."
    if config.tick_seconds:
        seconds = round(steps / config.sessions * config.tick_seconds)
        line += f", so {steps:,} steps take about {dt.timedelta(seconds=seconds)}."
    else:
        line += ", at their own pace. With tick_seconds, the run's duration is told here."
    if config.eval_episodes:
        line += f" Evaluation adds real episodes, {config.eval_episodes} of them at the end."
    return line
