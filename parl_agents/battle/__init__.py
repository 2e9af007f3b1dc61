"""A battle simulator with SMAC's interface and maps.

Names load on first use, so that listing the maps needs no Numba and PettingZoo stays optional.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from parl_agents.battle.env import BattleEnv as BattleEnv
    from parl_agents.battle.parallel import ParallelBattle


def parallel_env(map_name: str = "8m", **env_args: Any) -> "ParallelBattle":
    """A battle as a PettingZoo parallel environment."""
    from parl_agents.battle.parallel import ParallelBattle

    return ParallelBattle(map_name, **env_args)


def __getattr__(name: str) -> Any:
    if name != "BattleEnv":
        raise AttributeError(f"module 'parl_agents.battle' has no attribute '{name}'")
    from parl_agents.battle.env import BattleEnv

    return BattleEnv
