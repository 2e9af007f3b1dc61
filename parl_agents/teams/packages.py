"""The well-known packages of multi-agent environments, and EPyMARL's keys for them."""

import functools
import pkgutil
import re
from typing import Any

from parl_agents.console import say
from parl_agents.envs.make import is_plain_id
from parl_agents.envs.registered import import_extra
from parl_agents.errors import UserError, suggestion

# By how their ids begin. Importing the package registers them with Gymnasium.
_ID_PACKAGES = {"Foraging-": "lbforaging", "rware-": "rware"}
_PARALLEL_ENV = re.compile(r"(mpe2|pettingzoo\.[a-z]+)\.([a-z_]+_v\d+):parallel_env")
_PETTINGZOO_KEY = re.compile(r"pz-([a-z]+)-([a-z0-9-]+)")


def is_well_known(name: str) -> bool:
    """Whether the name reaches only a registered id or an environment of these packages."""
    return is_plain_id(name) or bool(_id_package(name) or _PARALLEL_ENV.fullmatch(name))


def locate(name: str) -> Any:
    """A well-known name as the id or the factory that it stands for. Others stay as they are."""
    if package := _id_package(name):
        import_extra(package, name, package)
        return name.removeprefix(f"{package}:")
    if match := _PARALLEL_ENV.fullmatch(name):
        return _parallel_env(name, match[1], match[2])
    if match := _PETTINGZOO_KEY.fullmatch(name):
        family = "mpe2" if match[1] == "mpe" else f"pettingzoo.{match[1]}"
        return _parallel_env(name, family, match[2].replace("-", "_"))
    return name


def _id_package(name: str) -> str | None:
    for start, package in _ID_PACKAGES.items():
        if re.fullmatch(rf"({package}:)?{start}[^:]*", name):
            return package
    return None


@functools.cache
def _parallel_env(name: str, family: str, wanted: str) -> Any:
    package, _, extra = family.partition(".")
    requirement = f'"{package}[{extra}]"' if extra else package
    try:
        folders = import_extra(family, name, requirement).__path__
        modules = [m.name for m in pkgutil.iter_modules(folders) if re.search(r"_v\d+$", m.name)]
        chosen = wanted if wanted in modules else _other_version(name, family, wanted, modules)
        module = import_extra(f"{family}.{chosen}", name, requirement)
    except ImportError as error:
        raise UserError(
            f"Cannot import {name}: {error}. Check the name, or run: pip install {requirement}"
        ) from error
    return getattr(module, "parallel_env", None) or module.env


def _other_version(name: str, family: str, wanted: str, modules: list[str]) -> str:
    """These packages hold one version of each environment, and published keys outlive it."""
    stem = wanted.rpartition("_v")[0]
    for module in modules:
        if module.rpartition("_v")[0] == stem:
            say(
                f"The installed {family} has no {wanted}, so {name} runs {module}. Results of "
                "different versions may not be comparable."
            )
            return module
    raise UserError(f"{family} has no environment '{wanted}'.{suggestion(wanted, modules)}")
