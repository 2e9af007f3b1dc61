"""The probes of an environment: its interface, spaces, seeding and ends."""

import collections
import contextlib
import copy
import dataclasses
from collections.abc import Iterator

import gymnasium
import numpy as np

from parl_agents.checks import guest
from parl_agents.checks.causes import Cause
from parl_agents.checks.random_play import Played, play
from parl_agents.checks.report import Result, paragraph
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.errors import UserError
from parl_agents.seeding import Purpose, Seeds, borrowed_globals
from parl_agents.spaces import Columns, Leaf
from parl_agents.teams.make import TEAM_PREFIXES

_INTERFACE = Result("interface", "Do reset() and step() return what they should?")
_SPACES = Result("spaces", "Do the observations stay within their space?")
_SEEDING = Result("seeding", "Does one seed give one episode?")
_ENDS = Result("ends", "Are time limits told from true ends?")
_TEAM = (
    "{} has a team of agents, and check takes one agent's environment. A team's is checked when a "
    "run starts: parl-agents train qmix --env ..."
)
_REPLAYED_EPISODES = 10
_LEAST_ALIKE_EPISODES, _SHORTEST_LIMIT = 4, 5


def results(maker: EnvMaker, steps: int, seed: int) -> Iterator[Result]:
    stage = _INTERFACE
    with contextlib.ExitStack() as cleanup, borrowed_globals(seed):
        try:
            _require_single_agent(maker)
            envs = cleanup.enter_context(contextlib.closing(EnvGroup(maker, 1)))
            episodes = _episodes(envs, steps, Seeds(seed, Purpose.EVALUATION))
            yield _with_note_on_reuse(envs)
            yield _bounds(envs, episodes)
            stage = _SEEDING
            yield _seeding(envs, episodes[:_REPLAYED_EPISODES])
            yield _ends(envs, episodes)
        except _NoEnvironmentError:
            raise
        except guest.ITS_ERRORS as error:
            if isinstance(error, UserError) and not guest.their_frames(error):
                yield _failed(stage, str(error), Cause.INTERFACE)
            else:
                traceback = guest.their_traceback(error)
                yield dataclasses.replace(stage, evidence=traceback, causes=(Cause.RAISED,))


class _NoEnvironmentError(UserError):
    """What was named is not for these probes."""


def _require_single_agent(maker: EnvMaker) -> None:
    if isinstance(maker.env, str) and maker.env.startswith(TEAM_PREFIXES):
        raise _NoEnvironmentError(_TEAM.format(maker.env))
    try:
        env = maker.bare()
    except UserError as error:
        raise _NoEnvironmentError(str(error)) from None
    if not maker.is_instance and hasattr(env, "close"):
        env.close()
    if hasattr(env, "possible_agents") or hasattr(env, "get_env_info"):
        raise _NoEnvironmentError(_TEAM.format(type(env).__name__))
    if not hasattr(env, "step") and not hasattr(env, "reset"):
        raise _NoEnvironmentError(
            "A function with no parameters should make an environment, but this one returned a "
            f"{type(env).__name__}. For an agent, write make_agent(env, gamma); for a training "
            "program, train(env, steps, gamma)."
        )


def _failed(stage: Result, evidence: str, *causes: Cause) -> Result:
    return dataclasses.replace(stage, evidence=paragraph(evidence), causes=causes)


def _episodes(envs: EnvGroup, steps: int, seeds: Seeds) -> list[Played]:
    episodes: list[Played] = []
    while steps > 0:
        episodes.append(play(envs, seeds[len(episodes)], steps))
        steps -= episodes[-1].length
    return episodes


def _with_note_on_reuse(envs: EnvGroup) -> Result:
    env, spaces = envs.envs[0], envs.spaces
    mask = envs.reset(0, seed=0).get("mask", [None])[0]
    obs, _ = env.reset(seed=0)
    before = copy.deepcopy(obs)
    env.step(*spaces.for_env(spaces.any_action(mask)[None]))
    if all(np.array_equal(leaf.find(obs), leaf.find(before)) for leaf in spaces.leaves):
        return _INTERFACE
    return dataclasses.replace(
        _INTERFACE,
        note="step() overwrites the observation that it returned before. parl-agents copies it, "
        "but a loop that does not will store a state equal to its next state. Return a copy.",
    )


def _bounds(envs: EnvGroup, episodes: list[Played]) -> Result:
    """`EnvGroup` has checked the shapes and the discrete values."""
    for leaf in envs.spaces.leaves:
        box = leaf.find(envs.envs[0].observation_space)
        if not isinstance(box, gymnasium.spaces.Box):
            continue
        lowest = np.min([played.lowest[leaf.name][0] for played in episodes], axis=0)
        highest = np.max([played.highest[leaf.name][0] for played in episodes], axis=0)
        for seen in (lowest, highest):
            is_outside = ~np.isclose(seen, np.clip(seen, box.low, box.high), atol=1e-6)
            if is_outside.any():
                at = np.unravel_index(is_outside.argmax(), box.shape)
                place = leaf.name + "".join(f"[{index}]" for index in at)
                span = f"{float(box.low[at]):g} to {float(box.high[at]):g}"
                evidence = f"`{place}` reached {float(seen[at]):g}, and its space goes from {span}."
                return _failed(_SPACES, evidence, Cause.OUT_OF_BOUNDS)
    return _SPACES


def _seeding(envs: EnvGroup, episodes: list[Played]) -> Result:
    for first in episodes:
        again = play(envs, first.seed, first.length)
        if again.marks != first.marks:
            pairs = zip(first.marks, again.marks, strict=False)
            step = next(step for step, (one, other) in enumerate(pairs) if one != other)
            return _failed(
                _SEEDING,
                f"Two episodes with the seed {first.seed} and the same actions differ "
                + (f"at step {step}." if step else "in what reset() returns."),
                *_causes_of_difference(envs.maker, first),
            )
    return _SEEDING


def _causes_of_difference(maker: EnvMaker, episode: Played) -> tuple[Cause, ...]:
    """If new environments repeat the episode, the difference came from earlier episodes."""
    if maker.is_instance:
        return Cause.UNSEEDED, Cause.STATE_SURVIVES
    marks = set()
    for _ in range(_REPLAYED_EPISODES):
        with contextlib.closing(EnvGroup(maker, 1)) as fresh:
            marks.add(tuple(play(fresh, episode.seed, episode.length).marks))
    return (Cause.STATE_SURVIVES if len(marks) == 1 else Cause.UNSEEDED,)


def _ends(envs: EnvGroup, episodes: list[Played]) -> Result:
    finished = [played for played in episodes if played.ended]
    if not finished:
        return dataclasses.replace(
            _ENDS,
            note=f"No episode ended in {episodes[0].length:,} random steps. If none ever does, set "
            "a time limit; or else raise --steps.",
        )
    lengths = collections.Counter(played.length for played in episodes)
    limit = max(lengths)
    longest = [played for played in finished if played.length == limit]
    just_shorter = sum(lengths[limit - gap] for gap in range(1, _SHORTEST_LIMIT))
    if limit < _SHORTEST_LIMIT or not all(played.terminated for played in longest):
        return _ENDS
    if len(longest) < _LEAST_ALIKE_EPISODES + 2 * just_shorter or _shows_the_end(envs, longest):
        return _ENDS
    return _failed(
        _ENDS,
        f"{len(longest)} of {len(finished)} random episodes ended at exactly step {limit}, and "
        "none went further. Each was reported as a true end, though nothing in the observation "
        "shows that the end is near.",
        Cause.LIMIT_TERMINATES,
    )


def _shows_the_end(envs: EnvGroup, episodes: list[Played]) -> bool:
    """Whether a feature, or a linear reading of the time, sets the last observations apart."""
    rows = [obs for played in episodes for obs in played.tail]
    age = np.concatenate([np.arange(len(played.tail))[::-1] for played in episodes])
    features = np.hstack([_features(leaf, rows) for leaf in envs.spaces.leaves])
    features -= features.mean(axis=0)
    clock = features @ np.linalg.lstsq(features, age - age.mean(), rcond=None)[0]
    readings = np.column_stack([features, clock])
    last, earlier = readings[age == 0], readings[age > 0]
    gaps = np.maximum(last.min(0) - earlier.max(0), earlier.min(0) - last.max(0))
    return bool((gaps > 0).any())


def _features(leaf: Leaf, rows: list[Columns]) -> np.ndarray:
    """A discrete value stands as it is, and one-hot too."""
    values = np.array([row[leaf.name].ravel() for row in rows], float)
    one_hots = [column[:, None] == np.unique(column) for column in values.T] if leaf.sizes else []
    return np.hstack([values, *one_hots])
