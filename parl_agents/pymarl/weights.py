"""PyMARL's weights, under our names and in Paddle's layout."""

import re
from collections.abc import Mapping

import numpy as np

_LAYERS = {
    "agent": {"fc1": "layers.0", "fc2": "head", "rnn": "gru.0.cell"},
    "critic": {"fc1": "layers.0", "fc2": "layers.2", "fc3": "layers.4"},
    "qmix": {
        "hyper_w_1": "first_weights",
        "hyper_b_1": "first_bias",
        "hyper_w_final": "last_weights",
        "V": "last_bias",
    },
    "qtran": {"Q": "joint", "V": "of_state", "action_encoding": "encoder"},
}


def translate(module: str, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`module` is "agent", "mixer" or "critic", as PyMARL names its files."""
    if module == "mixer":
        module = "qtran" if "Q.0.weight" in weights else "qmix"
    ours = {}
    for name, array in weights.items():
        layer, _, rest = name.partition(".")
        if module == "qmix" and not re.match(r"\d", rest):
            rest = f"0.{rest}"  # A single layer, which we keep in a list of one.
        is_linear = name.endswith(".weight")
        ours[f"{_LAYERS[module].get(layer, layer)}.{rest}"] = array.T if is_linear else array
        if layer == "rnn":
            ours[f"gru.{rest}_l0"] = array  # Paddle lists a GRU's weights under two names.
    return ours
