"""An agent against the baselines, all on the same held-out episodes."""

import contextlib
import dataclasses
import itertools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from parl_agents.acting.step_source import env_maker
from parl_agents.envs.make import TRADING
from parl_agents.errors import UserError
from parl_agents.evaluation import evaluate, evaluation_seeds
from parl_agents.loading import load
from parl_agents.runs.files import atomically, write_text
from parl_agents.settings.schema import RunConfig
from parl_agents.trading.baselines import BASELINES, TWAP, play_baseline
from parl_agents.training.run import Run

AGENT = "agent"
CONFIDENCE = 0.95


class Estimate(NamedTuple):
    mean: float
    margin: float  # Half of the confidence interval; NaN from a single episode.

    @classmethod
    def of(cls, values: np.ndarray) -> "Estimate":
        from scipy.special import stdtrit

        if len(values) < 2:
            return cls(float(values.mean()), math.nan)
        error = values.std(ddof=1) / math.sqrt(len(values))
        return cls(
            float(values.mean()), float(stdtrit(len(values) - 1, (1 + CONFIDENCE) / 2) * error)
        )

    def __str__(self) -> str:
        return f"{self.mean:+.2f}" + ("" if math.isnan(self.margin) else f" ± {self.margin:.2f}")


@dataclasses.dataclass(frozen=True, eq=False)
class Comparison:
    """`gains` holds, for the agent and each baseline, the basis points of each episode."""

    gains: dict[str, np.ndarray] = dataclasses.field(repr=False)

    @property
    def episodes(self) -> int:
        return len(self.gains[AGENT])

    def gain(self, name: str = AGENT) -> Estimate:
        return Estimate.of(self.gains[name])

    def lead(self, baseline: str = TWAP) -> Estimate:
        """The agent's gain less the baseline's, episode by episode."""
        return Estimate.of(self.gains[AGENT] - self.gains[baseline])

    def verdict(self) -> str:
        lead = self.lead()
        if not abs(lead.mean) > lead.margin:
            return f"These episodes do not tell the agent from {TWAP}."
        return f"The agent {'beats' if lead.mean > 0 else 'loses to'} {TWAP}."

    def __str__(self) -> str:
        rows = [("", "gain", "agent's lead")]
        rows += [
            (n, str(self.gain(n)), "" if n == AGENT else str(self.lead(n))) for n in self.gains
        ]
        table = "\n".join(f"{name:<12}{gain:>16}{lead:>16}".rstrip() for name, gain, lead in rows)
        return (
            f"Basis points over the market's average price, on {self.episodes:,} held-out "
            f"episodes, with {CONFIDENCE:.0%} confidence intervals:\n\n{table}\n\n{self.verdict()}"
        )

    def save(self, folder: str | Path) -> tuple[Path, Path]:
        """Writes the table and the plot, under names that the folder does not yet have."""
        from parl_agents.trading.plot import draw

        stems = ("comparison" + (f"-{n}" if n > 1 else "") for n in itertools.count(1))
        pairs = ((Path(folder, f"{stem}.txt"), Path(folder, f"{stem}.png")) for stem in stems)
        table, plot = next(pair for pair in pairs if not any(map(os.path.lexists, pair)))
        write_text(table, f"{self}\n")
        with atomically(plot) as draft:
            draw(self).savefig(draft, format="png", dpi=110)
        return table, plot


def compare(
    agent: Any, episodes: int = 2000, seed: int = 0, *, env_kwargs: dict[str, Any] | None = None
) -> Comparison:
    """Play an agent, a run or a run's folder, and the baselines. `env_kwargs` replaces the run's.

    A price file gives at most the episodes that fit side by side in its held-out part.
    """
    if isinstance(agent, str | os.PathLike):
        agent = load(Path(agent))
    elif isinstance(agent, Run):
        agent = agent.agent
    config = agent.config or RunConfig(env=TRADING)
    if env_kwargs is None and config.env != TRADING:
        raise UserError(f"The agent was trained on {config.env}. Pass env_kwargs for {TRADING}.")
    kwargs = (config.env_kwargs if env_kwargs is None else env_kwargs) | {"reward": "gain"}
    with contextlib.closing(env_maker(config, TRADING, kwargs).held_out().bare()) as env:
        seeds = evaluation_seeds(min(episodes, env.market.distinct_episodes or episodes), seed)
        baselines = {name: play_baseline(rule, env, seeds) for name, rule in BASELINES.items()}
    played = evaluate(agent, TRADING, len(seeds), seed, env_kwargs=kwargs)
    return Comparison({AGENT: np.array(played.returns), **baselines})
