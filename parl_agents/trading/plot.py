"""The picture of a comparison."""

import numpy as np
from matplotlib.figure import Figure

from parl_agents.trading.baselines import TWAP
from parl_agents.trading.comparison import AGENT, CONFIDENCE, Comparison


def draw(comparison: Comparison) -> Figure:
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    figure.suptitle(f"Order execution on {comparison.episodes:,} held-out episodes")
    means, leads = figure.subplots(1, 2)

    for row, name in enumerate(comparison.gains):
        gain, colour = comparison.gain(name), "C0" if name == AGENT else "dimgrey"
        means.errorbar(gain.mean, row, xerr=gain.margin, fmt="o", capsize=5, color=colour)
        means.annotate(str(gain), (gain.mean, row - 0.15), ha="center")
    means.set_yticks(range(len(comparison.gains)), list(comparison.gains))
    means.margins(x=0.15)
    means.set(
        title=f"Mean gain, with {CONFIDENCE:.0%} confidence intervals",
        xlabel="basis points over the market's average price",
        ylim=(len(comparison.gains) - 0.5, -0.6),
    )

    lead = comparison.gains[AGENT] - comparison.gains[TWAP]
    leads.hist(lead, bins=min(50, int(np.sqrt(len(lead))) + 1), color="C0", alpha=0.7)
    leads.axvline(lead.mean(), color="C1", label=f"mean {comparison.lead()}")
    leads.set(title=f"The agent's lead over {TWAP}", xlabel="basis points", ylabel="episodes")
    leads.legend()

    for axes in (means, leads):
        axes.axvline(0, color="black", linewidth=0.8)
        axes.grid(alpha=0.3)
    return figure
