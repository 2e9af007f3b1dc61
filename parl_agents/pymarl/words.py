"""Reads the words of PyMARL's command line."""

import argparse
import ast
import json
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from parl_agents.errors import UserError

EXAMPLE = "--config=qmix --env-config=battle with env_args.map_name=2s3z"
_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR", "CRITICAL")
_WORDS = {"true": True, "false": False, "null": None, "none": None}
# A folder or a name may look like a number: 2024_01.
_TEXT_KEYS = (
    "name", "checkpoint_path", "local_results_path", "env_args.map_name", "env_args.replay_dir",
    "env_args.replay_prefix", "env_args.save_replay_prefix",
)  # fmt: skip
_REFUSED_FLAGS = {
    ("-f", "--force"): "an unknown key would do nothing, and env_args takes new keys without it",
    ("-u", "--unobserved"): "the record's folder holds the run's checkpoints",
}


class Words(NamedTuple):
    config: str | None
    env_config: str | None
    updates: list[dict[str, Any] | str]  # What follows `with`: keys, and paths of files.
    help: bool
    print_config: bool
    only_prints: bool
    loglevel: str
    comment: str | None
    name: str | None


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}\nWrite, for example: {EXAMPLE}")


def parser() -> _Parser:
    made = _Parser(
        usage="marl.py [print_config] --config=ALGORITHM --env-config=ENV [with KEY=VALUE ...]",
        description="Train a team with PyMARL's command line. docs/pymarl.md has the keys.",
        epilog=f"Example: {EXAMPLE}",
        allow_abbrev=False,
        add_help=False,
    )
    add = made.add_argument
    add("--config", help="iql, vdn, qmix, qtran, coma, {iql,vdn,qmix}_beta or a YAML file")
    add("--env-config", "--env_config", help="sc2, sc2_beta, battle, gymma or a YAML file")
    add("-p", "--print-config", "--print_config", action="store_true", help="print the keys first")
    add("-l", "--loglevel", type=str.upper, choices=_LEVELS, default="INFO", metavar="LEVEL")
    add("-c", "--comment", help="kept in run.json")
    add("-n", "--name", help="the experiment's name in run.json")
    add("-h", "--help", action="store_true")
    return made


def read_words(arguments: Sequence[Any]) -> Words:
    if isinstance(arguments, str):
        raise UserError(f"Pass a list of words, such as main({EXAMPLE.split()}).")
    reader = parser()
    flags, rest = reader.parse_known_args([str(word) for word in arguments])
    for word in rest:
        for spellings, reason in _REFUSED_FLAGS.items():
            if word in spellings:
                raise UserError(f"Drop {word}: {reason}.")
        if word.startswith("-"):
            reader.error(f"Unknown flag '{word}'. Keys follow the word `with`, without dashes.")
    split = rest.index("with") if "with" in rest else len(rest)
    if stray := [word for word in rest[:split] if word != "print_config"]:
        reader.error(f"Unknown word '{stray[0]}'. Keys follow the word `with`.")
    updates = [_update(word) for word in rest[split:] if word != "with"]
    return Words(updates=updates, only_prints=split > 0, **vars(flags))


def _update(word: str) -> dict[str, Any] | str:
    key, equals, text = (part.strip() for part in word.partition("="))
    if not equals:
        return word
    value = _literal(text)
    if key in _TEXT_KEYS and not isinstance(value, str | None):
        value = text
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def _literal(text: str) -> Any:
    """A Python literal that JSON can hold. Anything else is the text itself."""
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Python warns of text such as 1or2.
            return json.loads(json.dumps(ast.literal_eval(text), allow_nan=False))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return text
