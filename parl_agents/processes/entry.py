"""How a fresh Python is started."""

import json
import os
import sys


def python_calling(function: str, argument: str) -> list[str]:
    """The command line that calls `module:name`. It imports as this process does."""
    module, name = function.split(":")
    program = (
        "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
        f"from {module} import {name}; {name}(sys.argv[2])"
    )
    return [sys.executable, "-u", "-c", program, json.dumps(list(map(str, sys.path))), argument]


def thread_limits(threads: int) -> dict[str, str]:
    """Variables for its numerical libraries. The user's own values stay."""
    names = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS")
    return {name: os.environ.get(name, str(threads)) for name in names}
