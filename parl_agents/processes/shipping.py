"""The user's classes, factories and objects as bytes for another process.

What can be imported travels by name. What a script or a notebook defines travels by value.
"""

import io
import pickle
import sys
from typing import Any

import cloudpickle

from parl_agents import user_code
from parl_agents.errors import UserError


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, getattr(sys.modules.get("paddle"), "Tensor", ())):
            from parl_agents.processes.tensors import reduce_tensor

            return reduce_tensor(obj)
        return super().reducer_override(obj)


def pack(objects: Any, what: str = "Your code") -> bytes:
    for name in user_code.RUN_FILES & sys.modules.keys():  # No import finds these modules.
        cloudpickle.register_pickle_by_value(sys.modules[name])
    try:
        _Pickler(packed := io.BytesIO()).dump(objects)
        return packed.getvalue()
    except Exception as error:
        raise UserError(
            f"{what} cannot be sent to another process ({error}). Put its class in a file, open "
            "files and connections in its constructor, and name it as FILE.py:Class."
        ) from error


def unpack(packed: bytes) -> Any:
    try:
        return pickle.loads(packed)
    except ModuleNotFoundError as error:
        raise UserError(
            f"Another process cannot import the module '{error.name}', which your code needs. "
            "Install it on that machine, or name your class as FILE.py:Class with the module "
            "beside that file."
        ) from error
