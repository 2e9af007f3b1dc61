"""Loads Paddle quietly and with the right settings. Import this before `paddle`."""

import contextlib
import gc
import os
import sys
import warnings
import zlib  # noqa: F401 (Paddle 2.6 crashes later if it is loaded before zlib)
from pathlib import Path

from parl_agents.devices import paddle_trouble
from parl_agents.errors import UserError


def _is_amd_with_avx2() -> bool:
    if sys.platform == "win32":
        words = os.environ.get("PROCESSOR_IDENTIFIER", "").replace(",", "").split()
        zen_family = 23
        return "AuthenticAMD" in words and int(words[words.index("Family") + 1]) >= zen_family
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open("rb") as file:
        first_processor = file.read(8192).split()
        return b"AuthenticAMD" in first_processor and b"avx2" in first_processor
    return False


def _load_paddle() -> None:
    if "paddle" not in sys.modules and (trouble := paddle_trouble()):
        raise UserError(trouble)
    if _is_amd_with_avx2():
        # Without this, the MKL that Paddle bundles picks kernels four times slower.
        os.environ.setdefault("MKL_DEBUG_CPU_TYPE", "5")
    os.environ.setdefault("GLOG_minloglevel", "2")
    collecting = gc.isenabled()
    gc.disable()  # The import makes many objects and no garbage.
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            import paddle
    finally:
        if collecting:
            gc.enable()
    paddle.disable_signal_handler()  # It would answer SIGTERM with a C++ stack dump.


_load_paddle()
