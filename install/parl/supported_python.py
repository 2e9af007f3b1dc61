"""Refuses a Python that PARL cannot be installed on. Old Pythons must be able to parse this."""

import sys

OLDEST = (3, 10)
# PARL needs protobuf 3.20, the last onnx to accept it is 1.17, and that has no later wheels.
NEWEST = (3, 12)


def require_supported_python() -> None:
    running = sys.version_info[:2]
    if OLDEST <= running <= NEWEST:
        return
    oldest, newest, found = (f"{major}.{minor}" for major, minor in (OLDEST, NEWEST, running))
    sys.exit(
        f"parl-agents with PARL needs Python {oldest} to {newest}, and this is Python {found}.\n"
        f"Make an environment with one of those, such as: python{newest} -m venv .venv"
    )


if __name__ == "__main__":
    require_supported_python()
