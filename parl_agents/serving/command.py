"""The flags of `parl-agents serve`."""

import argparse
import contextlib
import importlib.util
import os
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from parl_agents import cli
from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.settings.files import parse_yaml

TOKEN_VARIABLE = "PARL_AGENTS_TOKEN"
_SHORTEST_TOKEN = 16
_ALGORITHMS = ("dqn", "a2c", "a3c", "ppo")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s RUN | ALGORITHM --observations N --actions N [--SETTING VALUE ...]"
    parser.add_argument("what", metavar="RUN|ALGORITHM", help="a run to serve, or what to learn")
    add = parser.add_argument
    add("--host", help="default: 127.0.0.1; any but a loopback address needs a token")
    add("--port", type=int, help="default: 8000; 0 takes a free one")
    add("--token", help=f"what clients must send; better set {TOKEN_VARIABLE}")
    add("--max-body-bytes", type=int, metavar="N", help="default: 1000000")
    add("--checkpoint", choices=["latest", "best"], help="of a run to serve; default: latest")
    add("--observations", metavar="SHAPE", help="real numbers: 4, or 8,3")
    add("--actions", metavar="N", help="the number of choices, or several such: 3,2")
    add("--action-bounds", metavar="PAIRS", help="for real actions: '[[-1, 1], [0, 5]]'")
    cli.add_run_settings(parser, [SCHEMAS[name] for name in _ALGORITHMS])


def main(
    what: str,
    host: str = "127.0.0.1",
    port: int = 8000,
    token: str | None = None,
    max_body_bytes: int = 1_000_000,
    **options: Any,
) -> None:
    if not importlib.util.find_spec("aiohttp"):
        raise UserError("serve needs another package. Run: pip install aiohttp")
    from parl_agents.realtime.own_loop import live
    from parl_agents.serving import routes, server

    token = token or os.environ.get(TOKEN_VARIABLE)
    if not routes.is_loopback(host) and len(token or "") < _SHORTEST_TOKEN:
        raise UserError(
            f"Anyone who reaches {host} could use and mistrain the agent. Set {TOKEN_VARIABLE} to "
            f"a secret of {_SHORTEST_TOKEN} characters or more, or drop --host."
        )
    if max_body_bytes < 1:
        raise UserError("--max-body-bytes must be 1 or more.")
    settings = cli.typed_settings(options)
    learns = what.lower() in SCHEMAS or (":" in what and not Path(what).is_dir())
    if what.lower() in SCHEMAS and what.lower() not in _ALGORITHMS:
        raise UserError(f"{what} trains a team. A server learns with {', '.join(_ALGORITHMS)}.")
    spaces = _spaces(settings) if learns else ()
    with server.claimed(host, port) as listener:
        algorithm = settings.pop("algorithm", what if learns else None)
        with live(algorithm, *spaces, run=None if learns else what, **settings) as opened:
            server.run(routes.application(opened, token, max_body_bytes), listener, opened)
    if learns:
        cli.tell_outcome(opened.result())


def _spaces(settings: dict[str, Any]) -> tuple[Any, Any]:
    """Those that the flags give, or `--env`'s. With --init or --resume there need be none."""
    shape, choices, bounds = (
        settings.pop(name, None) for name in ("observations", "actions", "action_bounds")
    )
    if "env" in settings and not (shape or choices or bounds):
        kwargs = parse_yaml(settings.pop("env_kwargs", "{}"), "env_kwargs")
        with contextlib.closing(EnvMaker(settings.pop("env"), kwargs)()) as env:
            return env.observation_space, env.action_space
    if not (shape or choices or bounds) and settings.keys() & {"init", "resume"}:
        return None, None
    if not shape or bool(choices) == bool(bounds):
        raise UserError(
            "Learning needs --observations, and one of --actions and --action-bounds. Or name an "
            "environment with the same spaces: --env CartPole-v1"
        )
    observations = gymnasium.spaces.Box(-np.inf, np.inf, _sizes("--observations", shape))
    if bounds:
        return observations, _box(bounds)
    first, *others = sizes = _sizes("--actions", choices)
    return observations, gymnasium.spaces.MultiDiscrete(sizes) if others else first


def _sizes(flag: str, text: str) -> list[int]:
    words = text.replace(",", " ").split()
    if not words or not all(word.isdecimal() and int(word) for word in words):
        raise UserError(f"{flag} takes whole numbers from 1 up, such as 4 or 8,3, not '{text}'.")
    if np.prod(list(map(float, words))) > 10**7 and flag == "--observations":
        raise UserError(f"An observation of {text} has more than ten million numbers. Use fewer.")
    return list(map(int, words))


def _box(text: str) -> gymnasium.spaces.Box:
    try:
        low, high = (
            np.array(parse_yaml(f"pairs: {text}", "--action-bounds")["pairs"], np.float32)
            .reshape(-1, 2)
            .T
        )
        return gymnasium.spaces.Box(low, high)
    except (TypeError, ValueError):
        raise UserError(
            f"--action-bounds takes a lowest and a highest for each value, such as "
            f"'[[-1, 1], [0, 5]]', not '{text}'."
        ) from None
