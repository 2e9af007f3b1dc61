"""Order execution: an environment, its prices, and the baselines that an agent has to beat.

`compare` loads on first use, so that the environment needs nothing of training.
"""

from typing import TYPE_CHECKING, Any

from parl_agents.trading.env import TradingEnv as TradingEnv

if TYPE_CHECKING:
    from parl_agents.trading.comparison import compare as compare


def __getattr__(name: str) -> Any:
    if name != "compare":
        raise AttributeError(f"module 'parl_agents.trading' has no attribute '{name}'")
    from parl_agents.trading.comparison import compare

    return compare
