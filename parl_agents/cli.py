"""The `parl-agents` command. Nothing heavy loads until the arguments have been understood."""

import argparse
import atexit
import gc
import importlib
import io
import json
import re
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from msgspec import inspect

import parl_agents
from parl_agents.errors import UserError, suggestion
from parl_agents.settings.algorithms import SCHEMAS, whose_setting
from parl_agents.settings.values import canonical_name, settings_of

_MISTAKE, _INTERRUPTED = 2, 130
# Each package has a module `command`, with `add_arguments` and `main`. Only the one in use loads.
_PACKAGED_COMMANDS = {
    "plot": ("plots", "Compare runs over their seeds."),
    "diagnose": ("diagnosis", "Say why a run does not learn."),
    "check": ("checks", "Test your own training code or environment."),
    "serve": ("serving", "Act and learn over HTTP."),
}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        parsed, unknown = super().parse_known_args(args, namespace)
        if unknown:
            flag = unknown[0].partition("=")[0]
            is_training_flag = flag.startswith("--") and self.prog.endswith(" train")
            hint = whose_setting(flag[2:]) if is_training_flag else ""
            hint = hint or suggestion(flag, self._option_string_actions)
            self.error(f"Unknown {'setting' if flag.startswith('-') else 'word'} '{flag}'.{hint}")
        return parsed, unknown

    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}\nSee: {self.prog} --help")


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(map(_tidy_flag, sys.argv[1:] if arguments is None else arguments))

    def command() -> int | None:
        options = vars(_parser(words).parse_args(words))
        return options.pop("command")(**options)

    return exit_status(command)


def exit_status(command: Callable[[], int | None]) -> int:
    """Run a process's one command. A user's mistake is a few lines, with no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A GBK console lacks some characters.
    atexit.register(gc.freeze)  # Spares the exit a last collection over all of Paddle's objects.
    try:
        return command() or 0
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        return _MISTAKE
    except KeyboardInterrupt:
        return _INTERRUPTED


def _tidy_flag(word: str) -> str:
    name, equals, value = word.partition("=")
    if re.fullmatch(r"-[\d.]+e\d+", word):
        return f" {word}"  # argparse would take -1e2 for a flag.
    is_flag = word.startswith("--")
    return "--" + canonical_name(name[2:]).replace("_", "-") + equals + value if is_flag else word


def _parser(words: Sequence[str]) -> _Parser:
    parser = _Parser(prog="parl-agents", description="Reinforcement learning on Paddle and PARL.")
    parser.add_argument("--version", action="version", version=parl_agents.__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(function: Any, **options: Any) -> argparse.ArgumentParser:
        about = function.__doc__
        subparser = commands.add_parser(
            function.__name__[1:], help=about, description=about, **options
        )
        subparser.set_defaults(command=function)
        return subparser

    train = command(_train, usage="%(prog)s ALGORITHM [--SETTING VALUE ...]")
    _add_training_flags(train, "".join(words[1:2]).lower())

    evaluate = _add_run_flags(command(_evaluate))
    evaluate.add_argument("--env", help="instead of the run's, or to pass your own again")
    evaluate.add_argument("--episodes", type=int, metavar="N", help="default: 100")
    evaluate.add_argument("--seed", type=int, metavar="N", help="default: 0")
    evaluate.add_argument("--gif", metavar="FILE", help="record the first episode")
    evaluate.add_argument("--json", action="store_true", dest="as_json", help="print JSON")

    export = _add_run_flags(command(_export))
    export.add_argument("--out", required=True, help="the ONNX file, or the prefix of Paddle's")
    export.add_argument("--format", choices=["onnx", "paddle"], help="default: onnx")

    replay = _add_run_flags(command(_replay), nargs="?")
    replay.add_argument("--env", help="battle/MAP or sc2/MAP; default: the run's")
    replay.add_argument("--policy", choices=["random"], help="in place of a run")
    replay.add_argument("--episodes", type=int, metavar="N", help="default: the run's checks'")
    replay.add_argument("--seed", type=int, metavar="N", help="default: 0")
    replay.add_argument("--gif", action="store_true", help="also write a GIF")
    replay.add_argument("--out", metavar="FOLDER", help="default: RUN/replays")

    for name, (package, about) in _PACKAGED_COMMANDS.items():
        subparser = commands.add_parser(name, help=about, description=about)
        if name in words[:1]:
            module = importlib.import_module(f"parl_agents.{package}.command")
            module.add_arguments(subparser)
            subparser.set_defaults(command=module.main)

    command(_maps)
    command(_doctor)
    return parser


def _add_run_flags(parser: argparse.ArgumentParser, **of_run: Any) -> argparse.ArgumentParser:
    parser.add_argument("run", metavar="RUN", help="the run's folder", **of_run)
    parser.add_argument("--checkpoint", choices=["latest", "best"], help="default: latest")
    parser.add_argument("--model", metavar="FILE.py:CLASS", help="your own Model, again")
    parser.add_argument("--algorithm", metavar="FILE.py:CLASS", help="your own Algorithm, again")
    parser.add_argument("--mixer", metavar="FILE.py:CLASS", help="your own mixer, again")
    return parser


def _add_training_flags(parser: argparse.ArgumentParser, algorithm: str) -> None:
    """The flags of a built-in algorithm, or else those of all."""
    parser.add_argument("family", metavar="ALGORITHM", help=f"{', '.join(SCHEMAS)}, FILE.py:Class")
    parser.add_argument("--seeds", metavar="0,1,2", help="train each of these, across the cores")
    parser.add_argument("--at-once", metavar="N", help="with --seeds: how many at a time")
    add_run_settings(parser, [SCHEMAS[algorithm]] if algorithm in SCHEMAS else [*SCHEMAS.values()])


def add_run_settings(parser: argparse.ArgumentParser, schemas: Sequence[Any]) -> None:
    parser.add_argument("--out", metavar="RUN", help="default: runs/ALGORITHM_ENV_TIME")
    parser.add_argument("--resume", metavar="RUN", help="go on with this run")
    parser.add_argument("--config", metavar="FILE", help="a YAML file of settings")
    parser.add_argument("--preset", metavar="NAME", help="rainbow")
    group = parser.add_argument_group("settings (an environment's preset changes some defaults)")
    every = (item for schema in reversed(schemas) for item in settings_of(schema).items())
    for setting in dict(every).values():
        name = setting.name.replace("_", "-")
        options: dict[str, Any] = {
            "metavar": "X",
            "help": f"{setting.description} [{setting.default}]",
        }
        if isinstance(setting.kind, inspect.BoolType):
            options |= {"nargs": "?", "const": True, "metavar": "true|false"}
            group.add_argument(
                f"--no-{name}", dest=setting.name, action="store_false", help=argparse.SUPPRESS
            )
            options["help"] += f"; off: --no-{name}"
        elif isinstance(setting.kind, inspect.VarTupleType):
            options["nargs"] = "*"
        group.add_argument(f"--{name}", **options)


def _train(family: str, **options: Any) -> None:
    """Train an agent."""
    settings = typed_settings(options)
    algorithm = settings.pop("algorithm", family)
    if "seeds" in settings:
        parl_agents.train_seeds(algorithm, **settings)
    elif "at_once" in settings:
        raise UserError("--at-once does nothing without --seeds. Drop it.")
    else:
        tell_outcome(parl_agents.train(algorithm, **settings))


def typed_settings(options: dict[str, Any]) -> dict[str, Any]:
    return {k: " ".join(v) if isinstance(v, list) else v for k, v in options.items()}


def tell_outcome(run: Any) -> None:
    from parl_agents.training.run import outcome_of

    summary = run.summary
    line = f"{outcome_of(summary)} and {summary['seconds']:.1f} s"
    if summary["eval_return"] is not None:
        line += f": mean return {summary['eval_return']:.2f}"
        line += _wins(summary.get("win_rate"))
        line += f" over {run.config.eval_episodes} fresh episodes"
    if "decisions" in summary:
        line += f". {summary['missed_deadlines']:,} of {summary['decisions']:,} decisions were late"
    print(f"{line}.\nThe run is in {run.path}")


def _evaluate(run: str, as_json: bool = False, **options: Any) -> None:
    """Play greedy episodes with a run's agent."""
    result = parl_agents.evaluate(run, **options)
    if as_json:
        names = ("episodes", "mean_return", "std_return", "mean_length", "win_rate")
        print(json.dumps({k: v for k in names if (v := getattr(result, k)) is not None}))
    else:
        print(_in_words(result))


def _replay(**options: Any) -> None:
    """Play battles with a run's team, or at random, and write their replay."""
    files, evaluation = parl_agents.replay_run(**options)
    print(_in_words(evaluation))
    print("Wrote", ", ".join(map(str, files)) or "the replay to the game's own folder")


def _maps() -> None:
    """List the battle maps."""
    from parl_agents.battle import maps

    print(maps.table())


def _in_words(result: Any) -> str:
    return (
        f"Mean return {result.mean_return:.2f} (standard deviation {result.std_return:.2f})"
        f"{_wins(result.win_rate)} over {result.episodes} episodes."
    )


def _wins(rate: float | None) -> str:
    return "" if rate is None else f" and {rate:.1%} won"


def _export(run: str, **options: Any) -> None:
    """Write a run's greedy policy for deployment."""
    print("Wrote", ", ".join(map(str, parl_agents.export(run, **options))))


def _doctor() -> int:
    """Check the installation."""
    from parl_agents import doctor

    return doctor.main()
