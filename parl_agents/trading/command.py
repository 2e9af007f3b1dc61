"""`python train/trading.py`: `parl-agents train` on this environment, and then the comparison."""

import argparse
import sys
import time
from collections.abc import Sequence

from parl_agents import cli
from parl_agents.envs.make import TRADING
from parl_agents.errors import UserError
from parl_agents.loading import load
from parl_agents.runs.folder import RunFolder
from parl_agents.settings.algorithms import BASE, base_of
from parl_agents.settings.resolve import SettingsFile
from parl_agents.trading.comparison import compare
from parl_agents.user_code import short_name


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    return cli.exit_status(lambda: _train_and_compare(words))


def _train_and_compare(words: list[str]) -> int:
    first = words.pop(0) if words and not words[0].startswith("-") else None
    given = _peek(words)
    if given.env not in (None, TRADING):
        raise UserError(f"This script trains on {TRADING}. For {given.env}, use parl-agents train.")
    algorithm = given.algorithm or first or _stored_algorithm(given) or "a3c"
    folder = given.resume or given.out
    if not folder:
        folder = f"runs/{short_name(algorithm)}_{TRADING}_{time.strftime('%Y%m%d-%H%M%S')}"
        words += ["--out", folder]
    if status := cli.main(["train", algorithm, "--env", TRADING, *words]):
        return status
    own_algorithm = algorithm if ":" in algorithm else None
    for run in _runs_in(folder):
        agent = load(run.path, model=given.model, algorithm=own_algorithm)
        comparison = compare(agent, seed=agent.config.seed)
        print(f"\n{comparison}")
        print("Wrote", " and ".join(map(str, comparison.save(run.path))))
    return 0


def _peek(words: list[str]) -> argparse.Namespace:
    """The flags that matter here. They stay in `words`, whose mistakes training reports."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("algorithm", "config", "env", "model", "out", "resume"):
        parser.add_argument(f"--{name}", nargs="?")
    return parser.parse_known_args(words)[0]


def _stored_algorithm(given: argparse.Namespace) -> str | None:
    if given.resume:
        return base_of(_runs_in(given.resume)[0].read_config())
    file = SettingsFile.read(given.config)
    return str(file.get("algorithm") or file.get(BASE) or "")


def _runs_in(name: str) -> list[RunFolder]:
    """With --seeds, the folder holds a run for each."""
    folder = RunFolder(name)
    seeds = sorted(folder.path.glob(f"seed-*/{folder.config_path.name}"))
    return [RunFolder(path.parent) for path in seeds] or [folder]
