"""The one seam to PARL: every work-around that PARL 2.2.1 needs on a current stack.

PARL's own `__init__` prints, forks a helper to look for Paddle (which fails under spawn and
misses Paddle 2.6 and later), and loads SciPy, gRPC and ZeroMQ. Here the package is assembled
without running it, and each part loads when it is first named. `wire` and `jobs` serve our
own actors on xparl, and `__main__` its master and workers.
"""

import contextlib
import functools
import importlib
import importlib.metadata
import importlib.util
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Iterator
from types import ModuleType, SimpleNamespace
from typing import Any

from parl_agents.errors import UserError

SUPPORTED_VERSION = "2.2.1"
_BASE_CLASSES = ("Model", "Algorithm", "Agent")
_NOT_INSTALLED = (
    f"PARL {SUPPORTED_VERSION} is not installed. In a checkout of parl-agents, run "
    "`pip install -r requirements-cpu.txt` (or requirements-gpu.txt)."
)


@functools.cache
def parl_is_installed() -> bool:
    try:
        return importlib.metadata.version("parl") == SUPPORTED_VERSION
    except importlib.metadata.PackageNotFoundError:
        return False


def base_class(name: str) -> Any:
    """PARL's Model, Algorithm or Agent, or the bare minimum where PARL is not installed."""
    importlib.import_module("parl_agents.paddle_setup")
    if parl_is_installed():
        return getattr(_repaired_parl(), name)
    return sys.modules["paddle"].nn.Layer if name == "Model" else object


def parl_for_users() -> ModuleType:
    """What `from parl_agents import parl` gives."""
    if not parl_is_installed():
        raise ImportError(_NOT_INSTALLED)
    from parl_agents.envs.old_gym import repair_gym

    repair_gym()  # PARL's programs use the `gym` package.
    return _repaired_parl()


def require_xparl() -> None:
    local = "drop --cluster: --actors alone runs them on this machine, without PARL."
    if sys.platform == "win32":
        raise UserError(f"xparl does not run on Windows. Train from Linux or WSL, or {local}")
    if not parl_is_installed():
        raise UserError(f"--cluster needs PARL, but {_NOT_INSTALLED} Or {local}")


@functools.cache
def _repaired_parl() -> ModuleType:
    parl = sys.modules.get("parl")
    if parl is None:
        spec = importlib.util.find_spec("parl")
        assert spec is not None
        parl = sys.modules["parl"] = importlib.util.module_from_spec(spec)
        vars(parl)["__version__"] = SUPPORTED_VERSION
        _import_utils()
    vars(parl).update(__getattr__=_load_part, logger=parl.utils.logger)
    _keep_log_folders(parl.utils.logger)
    for module in (parl.utils, parl.utils.utils):
        module._HAS_PADDLE = True
    # Left by a plain `import parl` that found no Paddle, or found PyTorch.
    for name in (*_BASE_CLASSES, "algorithms"):
        vars(parl).pop(name, None)
    sys.modules.pop("parl.algorithms", None)
    return parl


def _keep_log_folders(logger: Any) -> None:
    """`set_dir`, and `set_level` through it, would delete all that is in the folder."""
    set_dir, no_removal = logger.set_dir, SimpleNamespace(rmtree=lambda *_, **__: None)

    def set_dir_and_keep_it(dirname: str) -> None:
        with replaced(vars(logger), {"shutil": no_removal}):
            set_dir(dirname)

    logger.set_dir = set_dir_and_keep_it


def _import_utils() -> None:
    found = {"_HAS_FLUID": False, "_HAS_PADDLE": True, "_HAS_TORCH": False}
    no_helper = {
        "Manager": lambda: SimpleNamespace(dict=lambda: found),
        "Process": lambda **_: SimpleNamespace(start=lambda: None, join=lambda: None),
    }
    # SciPy loads `signal` by itself when PARL first uses it.
    no_signal = {} if "scipy.signal" in sys.modules else {"scipy.signal": ModuleType("signal")}
    # With DEBUG set, PARL's logger opens a file in the current folder.
    no_debug = {name: value for name, value in os.environ.items() if name != "DEBUG"}
    with (
        replaced(vars(os), {"environ": no_debug} if "DEBUG" in os.environ else {}),
        replaced(vars(multiprocessing), no_helper),
        replaced(sys.modules, no_signal),
        replaced(vars(logging.getLogger("PARL")), {"disabled": True}),
    ):
        importlib.import_module("parl.utils")


def _load_part(name: str) -> Any:
    if name in _BASE_CLASSES:
        importlib.import_module("parl_agents.paddle_setup")
        return getattr(importlib.import_module("parl.core.paddle"), name)
    if name in ("remote_class", "connect") and sys.platform != "win32":
        return getattr(repaired_remote(), name)
    if name == "remote":
        return repaired_remote()
    if name == "algorithms":
        return importlib.import_module("parl.algorithms")
    raise AttributeError(f"module 'parl' has no attribute '{name}'")


@functools.cache
def repaired_remote() -> ModuleType:
    _repaired_parl()
    # PARL serialises with pyarrow if it can import it, through calls that pyarrow has dropped.
    with replaced(sys.modules, {"pyarrow": None}):
        remote = importlib.import_module("parl.remote")
    vars(remote.client)["get_version"] = lambda _: None  # Of pyarrow, to compare with the master's.
    # The client builds its gRPC heartbeat server and then forks, which gRPC does not survive:
    # healthy actors are declared dead after half a minute. A thread needs no fork.
    heartbeat: Any = importlib.import_module("parl.remote.grpc_heartbeat.heartbeat_server")
    heartbeat.HeartbeatServerProcess.start = lambda server: threading.Thread(
        target=server.run, daemon=True
    ).start()
    heartbeat.HeartbeatServerProcess.join = lambda _: None
    heartbeat.GrpcHeartbeatServer._parent_process_is_running = lambda server: (
        server.host_is_alive.value
    )
    heartbeat.os = SimpleNamespace(environ={})  # It would delete the user's proxy settings.
    return remote


@contextlib.contextmanager
def replaced(table: dict[str, Any], entries: dict[str, Any]) -> Iterator[None]:
    before = {key: table[key] for key in entries if key in table}
    table.update(entries)
    try:
        yield
    finally:
        for key in entries:
            del table[key]
        table.update(before)
