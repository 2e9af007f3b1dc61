"""ONNX Runtime on fixed buffers. Actors use this too, so there is no Paddle here."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from parl_agents.spaces import Columns


class Portable(NamedTuple):
    """A compiled function, as another process needs it."""

    model: bytes
    buffers: Columns  # Its arguments and, as `out/NAME`, its results.
    weights: Columns  # The graph's other inputs. They are views, and follow the live weights.


def load_session(model: bytes, threads: int = 1) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(session: onnxruntime.InferenceSession, memory: Mapping[str, np.ndarray]) -> Any:
    """The session then reads and writes these arrays, which the caller has to keep alive."""
    binding = session.io_binding()
    for ends, bind_one in (
        (session.get_inputs(), binding.bind_input),
        (session.get_outputs(), binding.bind_output),
    ):
        for end in ends:
            array = memory[end.name]
            bind_one(end.name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
    return binding
