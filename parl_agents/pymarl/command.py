"""PyMARL's entry point. Nothing heavy loads until the words have been understood."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from parl_agents.cli import exit_status
from parl_agents.console import show
from parl_agents.pymarl.config import read_config
from parl_agents.pymarl.words import parser, read_words
from parl_agents.settings.files import to_yaml

if TYPE_CHECKING:
    from parl_agents.evaluation import Evaluation
    from parl_agents.training.run import Run


def main(arguments: Sequence[Any] | None = None) -> "Run | Evaluation | None":
    """Do what PyMARL does with these words: `["--config=qmix", "--env-config=battle", ...]`.

    Returns the run or, with `evaluate` or `save_replay`, the evaluation. Only without a list does
    it read `sys.argv`. A mistake raises UserError.
    """
    words = read_words(sys.argv[1:] if arguments is None else arguments)
    if words.help:
        parser().print_help()
        return None
    config = read_config(words)
    if words.print_config or words.only_prints:
        show(to_yaml(config.plain))
    if words.only_prints:
        return None

    from parl_agents.pymarl.running import run

    return run(config, words)


def script() -> int:
    """`main` on the process's own words, with an exit status for a result."""

    def command() -> None:
        main()

    return exit_status(command)
