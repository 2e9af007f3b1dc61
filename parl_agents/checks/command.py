"""`parl-agents check`."""

import argparse
from typing import Any

from parl_agents.checks.start import STEPS, check


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        metavar="FILE.py:NAME",
        help="a function train(env, steps, gamma), a factory of an agent, or an environment",
    )
    parser.add_argument("--steps", type=int, metavar="N", help=f"for each probe; default: {STEPS}")
    parser.add_argument("--seed", type=int, metavar="N", help="default: 0")
    parser.add_argument("--verbose", action="store_true", help="show what your code prints")
    parser.add_argument("--quiet", action="store_true", help="show no progress")


def main(**options: Any) -> int:
    report = check(**options)
    print(report)
    return 0 if report.passed else 1
