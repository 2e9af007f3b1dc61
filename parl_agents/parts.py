"""The code that a run uses but never stores: the user's environment, Models and Algorithm."""

import dataclasses
import os
import shlex
import subprocess
from collections.abc import Iterable
from typing import Any

from parl_agents.envs.make import is_plain_id
from parl_agents.errors import UserError
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.settings.schema import RunConfig
from parl_agents.teams.make import is_built_in
from parl_agents.user_code import reference_to, short_name


@dataclasses.dataclass(frozen=True)
class Parts:
    """Each is a name or an object, as the caller passed it, or None."""

    algorithm: Any = None
    env: Any = None
    model: Any = None
    mixer: Any = None

    def references(self) -> dict[str, str]:
        return {name: reference_to(part) for name, part in vars(self).items() if part is not None}

    def completed_from(self, config: RunConfig) -> "Parts":
        """For settings that the user gave just now, whose references may be imported."""
        for name, part in vars(self).items():
            if part is None and (getattr(config, name, None) or "").startswith("<"):
                raise UserError(
                    f"The {name} {getattr(config, name)} was an object in Python, and has no file "
                    f"to load it from. Pass it again: --{name} FILE.py:Name, or {name}=... here."
                )
        return self._or({name: getattr(config, name, None) for name in vars(self)})

    def for_stored_run(
        self,
        config: RunConfig,
        command: list[str],
        needed: Iterable[str] = ("algorithm", "env", "model", "mixer"),
    ) -> "Parts":
        """A run may come from anyone, so the code that it names has to be passed again."""
        own = own_parts(config)
        if missing := [name for name in needed if name in own and getattr(self, name) is None]:
            flags = part_flags({name: own[name] for name in needed if name in own})
            keywords = ", ".join(f"{name}={short_name(own[name])}" for name in missing)
            raise UserError(
                f"This run uses your own {' and '.join(missing)}, and a run never imports code by "
                f"itself. Pass it again:\n  {shell_line([*command, *flags])}\n"
                f"In Python, add {keywords}."
            )
        return self._or({k: None if k in own else getattr(config, k, None) for k in vars(self)})

    def _or(self, others: dict[str, Any]) -> "Parts":
        return Parts(**{k: others[k] if v is None else v for k, v in vars(self).items()})


def own_parts(config: RunConfig) -> dict[str, str]:
    is_own = {
        "algorithm": config.algorithm not in SCHEMAS,
        "env": not (is_built_in if config.FAMILY == "teams" else is_plain_id)(config.env),
        "model": config.model is not None,
        "mixer": getattr(config, "mixer", None) is not None,
    }
    return {name: getattr(config, name) for name, own in is_own.items() if own}


def part_flags(references: dict[str, str]) -> list[str]:
    return [
        word
        for name, reference in references.items()
        for word in (
            f"--{name}",
            f"FILE.py:{short_name(reference)}" if reference[0] == "<" else reference,
        )
    ]


def shell_line(words: list[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
