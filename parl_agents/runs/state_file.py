"""Nested dicts of arrays and plain values as one safetensors file. docs/runs.md has the format."""

import json
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from parl_agents.errors import UserError
from parl_agents.runs.files import atomically

FORMAT_VERSION = 1
_ARRAY = "$array"
_READ_AT_ONCE_BYTES = 1 << 26


class DamagedFileError(UserError):
    """The file is not what was written."""


def write_state(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def without_arrays(value: Any, name: str) -> Any:
        if isinstance(value, dict):
            return {key: without_arrays(part, f"{name}/{key}") for key, part in value.items()}
        if isinstance(value, np.ndarray):
            arrays[name] = np.asarray(value, order="C")
            return {_ARRAY: name, "crc32": _checksum(arrays[name])}
        return value.item() if isinstance(value, np.generic) else value

    text = json.dumps({key: without_arrays(part, key) for key, part in state.items()})
    metadata = {
        "format_version": str(FORMAT_VERSION),
        "state": text,
        "crc32": str(zlib.crc32(f"{FORMAT_VERSION}{text}".encode())),
    }
    with atomically(path) as draft:
        draft.touch()
        usual_mode = draft.stat().st_mode  # safetensors swaps in a file that only its owner reads.
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
            draft.chmod(usual_mode)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def read_state(path: Path, only: Collection[str] | None = None) -> dict[str, Any]:
    """The state, or just its top-level entries in `only`, checked against its checksums."""
    if not path.is_file():
        raise UserError(f"There is no file {path}.")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata()
            version, text = metadata["format_version"], metadata["state"]
            if zlib.crc32(f"{version}{text}".encode()) != int(metadata["crc32"]):
                raise ValueError("its header fails its checksum")
            if int(version) > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format {version}, and this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade parl-agents."
                )
            state = json.loads(text)
            return {k: _with_arrays(v, file) for k, v in state.items() if only is None or k in only}
    except UserError:
        raise
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise DamagedFileError(f"{path} is damaged or not a parl-agents file ({error}).") from error


def _with_arrays(value: Any, file: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if _ARRAY not in value:
        return {key: _with_arrays(part, file) for key, part in value.items()}
    array = _read_array(file, value[_ARRAY])
    if _checksum(array) != value["crc32"]:
        raise ValueError(f"{value[_ARRAY]} fails its checksum")
    return array


def _read_array(file: Any, name: str) -> np.ndarray:
    """In pieces, into memory of its own, which a replay buffer can then grow in place."""
    stored = file.get_slice(name)
    shape = stored.get_shape()
    if not shape or not all(shape):
        return file.get_tensor(name).copy()
    array = np.empty(shape, stored[:1].dtype)
    rows = max(1, _READ_AT_ONCE_BYTES // array[0].nbytes)
    for start in range(0, len(array), rows):
        array[start : start + rows] = stored[start : min(start + rows, len(array))]
    return array


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(str(array.shape).encode()))
