"""Makes `Teams` from what users pass: a name, a reference, a class, a factory, an object."""

import dataclasses
import inspect
from collections.abc import Mapping
from typing import Any

from parl_agents.envs.make import EnvMaker, require_distinct
from parl_agents.errors import UserError, suggestion
from parl_agents.seeding import Purpose, Seeds
from parl_agents.teams import packages
from parl_agents.teams.base import Teams
from parl_agents.teams.copies import Copies, Team, tightest
from parl_agents.teams.games import GAMES, GameTeams
from parl_agents.teams.parallel_team import ParallelTeam
from parl_agents.teams.pymarl_team import PyMarlTeam
from parl_agents.teams.sc2 import StarCraftTeams
from parl_agents.teams.time_limit import TimeLimit
from parl_agents.teams.tuple_team import TupleTeam

TEAM_PREFIXES = ("battle/", "sc2/", "game/")  # Of the built-in names.
TEAM_REWARDS = ("sum", "mean")


def make_teams(
    env: Any,
    count: int,
    kwargs: Mapping[str, Any] | None = None,
    *,
    seed: int,
    max_episode_steps: int | None = None,
    team_reward: str = "sum",
) -> Teams:
    """`count` copies of a cooperative environment, made with its own arguments `kwargs`.

    `seed` serves environments that take one only in their constructor; all others are seeded by
    `Teams.reset`. `team_reward` says how the agents' own rewards are joined.
    """
    if team_reward not in TEAM_REWARDS:
        raise UserError(f"team_reward must be 'sum' or 'mean', but is {team_reward!r}.")
    kwargs = dict(kwargs or {})
    if env in ("battle", "sc2"):
        raise UserError(f"Name the map too, as in {env}/3m. `parl-agents maps` lists them.")
    is_name = isinstance(env, str) and is_built_in(env)
    family, slash, name = env.partition("/") if is_name else ("", "", "")
    if slash and family in ("game", "battle"):
        teams = _game(name, count, kwargs) if family == "game" else _battle(name, count, kwargs)
        limit = tightest(teams.episode_limit, max_episode_steps)
        return TimeLimit(teams, limit) if limit and limit != teams.episode_limit else teams
    if slash and family == "sc2":
        return StarCraftTeams(name, kwargs, _seeds(kwargs, seed, count), max_episode_steps)
    maker = EnvMaker(packages.locate(env) if is_name else env, kwargs, 1, max_episode_steps)
    return Copies(_teams(maker, count, seed), max_episode_steps, team_reward, not maker.is_instance)


def is_built_in(env: str) -> bool:
    """Whether opening this name imports no code but ours and that of well-known packages."""
    is_map_file = env.startswith("battle/") and env.endswith((".yaml", ".yml"))  # May hold `C:`.
    return is_map_file or packages.is_well_known(env)


def _game(name: str, count: int, kwargs: dict[str, Any]) -> Teams:
    if name not in GAMES:
        raise UserError(
            f"There is no game '{name}'.{suggestion(name, GAMES)} The games are {', '.join(GAMES)}."
        )
    if kwargs:
        raise UserError(f"game/{name} takes no arguments, but was given {', '.join(kwargs)}.")
    return GameTeams(count, GAMES[name])


def _battle(map_name: str, count: int, kwargs: dict[str, Any]) -> Teams:
    from parl_agents.battle.teams import BattleTeams

    if taken := kwargs.keys() & {"map_name", "count"}:
        raise UserError(f"Drop the argument {min(taken)}: battle/MAP and num_envs set those.")
    return BattleTeams(count, map_name, **kwargs)


def _seeds(kwargs: dict[str, Any], run_seed: int, count: int) -> list[int]:
    """A different one for each copy's constructor."""
    chosen = kwargs.get("seed")
    if chosen is not None and not isinstance(chosen, int):
        raise UserError(f"The environment's seed must be a whole number, but is {chosen!r}.")
    first = Seeds(run_seed, Purpose.TRAINING_EPISODES)[0] if chosen is None else chosen
    return list(range(first, first + count))


def _teams(maker: EnvMaker, count: int, seed: int) -> list[Team]:
    if maker.is_instance and count > 1:
        raise UserError(
            f"One environment object cannot be {count} copies. Pass a class or a factory."
        )
    if _is_seeded_when_made(maker):
        seeds = _seeds(maker.kwargs, seed, count)
        makers = [dataclasses.replace(maker, kwargs=maker.kwargs | {"seed": s}) for s in seeds]
    else:
        makers = [maker] * count
    envs = [one.bare() for one in makers]
    require_distinct(envs)
    return list(map(_team, envs))


def _is_seeded_when_made(maker: EnvMaker) -> bool:
    """PyMARL passes `seed` to every constructor, so its environments may count on it."""
    if maker.is_instance or isinstance(maker.factory, str):
        return False
    parameters = inspect.signature(maker.factory).parameters
    if not isinstance(maker.factory, type):
        return "seed" in parameters and "seed" not in maker.kwargs
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return hasattr(maker.factory, "get_env_info") and ("seed" in parameters or takes_any)


def _team(env: Any) -> Team:
    if hasattr(env, "possible_agents"):
        return ParallelTeam(env)
    if hasattr(env, "get_env_info"):
        return PyMarlTeam(env)
    if hasattr(env, "action_space"):
        return TupleTeam(env)
    raise UserError(
        f"Expected a multi-agent environment, but got a {type(env).__name__} with no "
        "possible_agents (PettingZoo), no action_space (Gymnasium) and no get_env_info (PyMARL)."
    )
