"""A handler on a host that may have none of the user's files."""

import os
import pkgutil
import tempfile
from pathlib import Path
from typing import Any

from parl_agents.errors import UserError
from parl_agents.processes.relay import HANDLER_VARIABLE
from parl_agents.processes.serve import ask_parent
from parl_agents.processes.sources import Catalogue, Fetcher


class Guest:
    """The first message is the `Catalogue` of those, and the others are the handler's."""

    def __init__(self) -> None:
        self._handler = pkgutil.resolve_name(os.environ[HANDLER_VARIABLE])()
        # In the folder that xparl gives the job, and removes only if the job ends in good order.
        self._copies = tempfile.TemporaryDirectory(dir=Path.cwd())

    def __call__(self, message: Any) -> Any:
        if isinstance(message, Catalogue):
            return Fetcher(message, ask_parent, Path(self._copies.name)).install()
        try:
            return self._handler(message)
        except Exception as error:
            missing = error.__cause__ if isinstance(error, UserError) else error
            if not isinstance(missing, ModuleNotFoundError):
                raise
            raise UserError(
                f"A worker host cannot import the module '{missing.name}'. If it is an installed "
                "package or has compiled parts, install it on every worker host. If it is your own "
                "Python file, import it at the top of your code: only files that are loaded "
                "when training starts can be shipped."
            ) from error

    def close(self) -> None:
        with self._copies:
            self._handler.close()
