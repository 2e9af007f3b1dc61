"""Finds SMAC, StarCraft II and its maps, and says how to get whichever is missing."""

import importlib
import importlib.util
import os
from pathlib import Path
from typing import Any

from parl_agents.devices import pip_command
from parl_agents.errors import UserError, suggestion

SMAC_ARCHIVE = "https://github.com/oxwhirl/smac/archive/refs/heads/master.zip"
_INSTALL = pip_command(f"install {SMAC_ARCHIVE}")
_WITHOUT_THE_GAME = "battle/MAP needs neither SMAC nor the game."


def check_installed() -> None:
    """Imports nothing."""
    spec = importlib.util.find_spec("smac")
    if spec is None or spec.origin is None:  # A folder named smac, such as a clone, has no origin.
        raise UserError(f"SMAC is not installed. Run:\n{_INSTALL}\n{_WITHOUT_THE_GAME}")
    folder = Path(spec.origin).parent
    if not (folder / "env" / "starcraft2").is_dir():
        raise UserError(
            f"The `smac` in {folder} is not the StarCraft Multi-Agent Challenge: PyPI's package of "
            f"that name is an unrelated optimiser. Run:\n{pip_command('uninstall -y smac')}\n"
            f"{_INSTALL}"
        )


def import_smac() -> Any:
    """The module `smac.env`."""
    check_installed()
    try:
        return importlib.import_module("smac.env")
    except Exception as error:
        raise UserError(
            f"SMAC cannot be imported: {type(error).__name__}: {error}\n"
            f"To install what it needs, run:\n{_INSTALL}"
        ) from error


def map_names() -> list[str]:
    import_smac()
    return list(
        importlib.import_module("smac.env.starcraft2.maps.smac_maps").get_smac_map_registry()
    )


def check_map_name(name: str) -> None:
    if name not in (known := map_names()):
        same_letters = [other for other in known if other.lower() == name.lower()]
        hint = suggestion(same_letters[0] if same_letters else name, known)
        raise UserError(f"SMAC has no map '{name}'.{hint or ' It has ' + ', '.join(known) + '.'}")


def game_folder(version: str | None = None) -> Path:
    """Asks pysc2, so that this is the folder from which the game will start."""
    import_smac()
    from pysc2 import run_configs
    from pysc2.lib.sc_process import SC2LaunchError

    try:
        return Path(run_configs.get(version=version).data_dir)
    except (OSError, SC2LaunchError) as error:
        searched = f"there is no {error.filename}" if isinstance(error, OSError) else error
        raise UserError(
            f"StarCraft II was not found: {searched}\nInstall the game, and set SC2PATH (now "
            f"{os.environ.get('SC2PATH', 'unset')}) to the folder that holds Versions. "
            f"{_WITHOUT_THE_GAME}"
        ) from error
    except ValueError as error:
        raise UserError(f"game_version {version!r} cannot be used. {error}") from error


def check_map_file(game: Path, name: str) -> None:
    from pysc2 import maps

    file = game / "Maps" / maps.get(name).path
    if not file.exists():
        raise UserError(
            f"The map file {file} is missing.\nUnpack {SMAC_ARCHIVE}, and copy its folder "
            f"smac/env/starcraft2/maps/SMAC_Maps into {game / 'Maps'}."
        )
