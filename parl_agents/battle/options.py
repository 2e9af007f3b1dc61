"""SMAC's env_args, with its defaults."""

from typing import Annotated, Any

import msgspec

from parl_agents.battle.checking import checked
from parl_agents.errors import UserError
from parl_agents.teams.base import check_replay_prefix

Amount = Annotated[float, msgspec.Meta(ge=-1e9, le=1e9)]  # The bounds keep out NaN.


class Options(msgspec.Struct, frozen=True):
    step_mul: Annotated[int, msgspec.Meta(ge=1, le=256)] = 8
    move_amount: Annotated[float, msgspec.Meta(gt=0, le=32)] = 2
    seed: int | None = None
    continuing_episode: bool = False
    obs_all_health: bool = True
    obs_own_health: bool = True
    obs_last_action: bool = False
    obs_pathing_grid: bool = False
    obs_terrain_height: bool = False
    obs_instead_of_state: bool = False
    obs_timestep_number: bool = False
    state_last_action: bool = True
    state_timestep_number: bool = False
    reward_sparse: bool = False
    reward_only_positive: bool = True
    reward_death_value: Amount = 10
    reward_win: Amount = 200
    reward_defeat: Amount = 0
    reward_negative_scale: Amount = 0.5
    reward_scale: bool = True
    reward_scale_rate: Annotated[float, msgspec.Meta(gt=0, le=1e9)] = 20
    replay_dir: str | None = ""
    replay_prefix: str | int | None = ""
    difficulty: str | int = "7"
    game_version: Any = None
    window_size_x: int = 1920
    window_size_y: int = 1200
    heuristic_ai: bool = False
    heuristic_rest: bool = False
    debug: bool = False


_NO_WINDOW = "the simulator opens no window"
_NO_HEURISTIC = "the simulator's scripted teams are in parl_agents.battle.scripted"
_GAME_ONLY = {
    "difficulty": "the simulator has one opponent",
    "game_version": "the simulator has one set of rules",
    "window_size_x": _NO_WINDOW,
    "window_size_y": _NO_WINDOW,
    "heuristic_ai": _NO_HEURISTIC,
    "heuristic_rest": _NO_HEURISTIC,
    "debug": "the simulator keeps no log, though a replay shows what happened",
}


def read_options(env_args: dict[str, Any]) -> Options:
    options, stock = checked(env_args, Options, "env_args"), Options()
    for name, reason in _GAME_ONLY.items():
        if str(getattr(options, name)) != str(getattr(stock, name)):
            raise UserError(
                f"env_args.{name}={getattr(options, name)} works only in StarCraft II: {reason}. "
                f"Leave it at {getattr(stock, name)}, or use the sc2 environment."
            )
    check_replay_prefix(options.replay_prefix)
    return msgspec.structs.replace(
        options, obs_own_health=options.obs_own_health or options.obs_all_health
    )
