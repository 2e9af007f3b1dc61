"""`parl-agents plot`."""

import argparse
from typing import Any

from parl_agents.plots.comparison import AXES
from parl_agents.plots.estimates import STATISTICS
from parl_agents.plots.picture import plot


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", nargs="+", metavar="RUN", help="a run, a folder of runs, or PyMARL's sacred folder")
    add("--metric", metavar="NAME", help="return, win_rate or any column; default: what runs have")
    add("--x", choices=AXES, help="default: steps")
    add("--statistic", choices=list(STATISTICS), help="over seeds; default: median")
    add("--by-folder", action="store_true", help="keep each RUN apart, under its folder's name")
    add("--min-steps", type=float, metavar="N", help="leave out runs that broke off before this")
    add("--title", metavar="TEXT", help="above the picture")
    add("--out", metavar="FILE", help="a new .png, .svg or .pdf; default: plot.png, plot-2.png ...")


def main(runs: list[str], **options: Any) -> None:
    plot(*runs, **options)
