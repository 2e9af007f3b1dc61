"""PyMARL's weights, under our names and in Paddle's layout."""

import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from parl_agents.errors import UserError
from parl_agents.parts import shell_line
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.schema import RunConfig

_LAYERS = {
    "agent": {"fc1": "layers.0", "fc2": "head", "rnn": "gru.0.cell"},
    "agent without memory": {"fc1": "layers.0", "fc2": "head", "rnn": "layers.1"},  # EPyMARL's.
    "critic": {"fc1": "layers.0", "fc2": "layers.1", "fc3": "layers.2"},
    "qmix": {
        "hyper_w_1": "first_weights",
        "hyper_b_1": "first_bias",
        "hyper_w_final": "last_weights",
        "V": "last_bias",
        # As pymarl2 names them.
        "hyper_w1": "first_weights",
        "hyper_b1": "first_bias",
        "hyper_w2": "last_weights",
        "hyper_b2": "last_bias",
    },
    "qtran": {"Q": "joint", "V": "of_state", "action_encoding": "encoder"},
}
_CENTRAL_MODULES = {"qmix": "mixer", "qtran": "mixer", "coma": "critic"}
# It has only double quotes outside and single ones inside, so every shell takes it.
CONVERSION = (
    "import sys, pathlib, numpy, torch; [numpy.savez(f.with_suffix('.npz'), **{k: v.numpy() "
    "for k, v in torch.load(str(f), map_location='cpu').items()}) "
    "for f in pathlib.Path(sys.argv[1]).rglob('*.th') "
    "if f.stem in ('agent', 'mixer', 'critic') and not f.with_suffix('.npz').exists()]"
)


def translate(module: str, weights: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """`module` is "agent", "mixer" or "critic", as PyMARL names its files."""
    if module == "mixer":
        module = "qtran" if "Q.0.weight" in weights else "qmix"
    if "rnn.weight" in weights:
        module = "agent without memory"
    ours = {}
    for name, array in weights.items():
        layer, _, rest = name.partition(".")
        if module in ("qmix", "qtran"):
            place, _, rest = rest.rpartition(".")
            rest = f"{int(place or 0) // 2}.{rest}"  # PyMARL counts the ReLUs too.
        is_linear = name.endswith(".weight")
        ours[f"{_LAYERS[module].get(layer, layer)}.{rest}"] = array.T if is_linear else array
        if layer == "rnn" and module == "agent":
            ours[f"gru.{rest}_l0"] = array  # Paddle lists a GRU's weights under two names.
    return ours


def has_weights(step: Path) -> bool:
    return (step / "agent.th").is_file() or (step / "agent.npz").is_file()


def require_converted(step: Path, run: Path) -> None:
    files = (step / f"{module}.th" for module in ("agent", "mixer", "critic"))
    if any(file.is_file() and not file.with_suffix(".npz").is_file() for file in files):
        raise UserError(
            f"{step} holds PyMARL's .th files, which are PyTorch pickles and are not opened here. "
            "Where PyTorch is installed, this writes their weights as .npz files beside them:\n"
            f'  python -c "{CONVERSION}" {shell_line([str(run)])}\n'
            "Then run your command again."
        )


def read_layers(
    step: Path, config: RunConfig, only_agent: bool
) -> dict[str, dict[str, np.ndarray]]:
    """A converted step's networks, as `Agent.start_from` takes them."""
    layers = {"model": _read(step, "agent"), "preprocess": {}}
    if (module := _CENTRAL_MODULES.get(base_of(config))) and not only_agent:
        layers[module] = _read(step, module)
        if getattr(config, "joint_input", None) == "actions":  # PyMARL saves an unused encoder.
            layers[module] = {k: v for k, v in layers[module].items() if "encoder" not in k}
    return layers


def _read(step: Path, module: str) -> dict[str, np.ndarray]:
    path, arrays = step / f"{module}.npz", {}
    try:
        if path.exists():
            with np.load(path, allow_pickle=False) as file:
                arrays = {name: np.asarray(file[name], np.float32) for name in file}
    except (OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile):
        raise UserError(
            f"{path} is damaged, or holds more than numbers. Remove it, and convert {module}.th "
            "again."
        ) from None
    if not arrays:
        raise UserError(f"{step} has no {module} weights. Give the --config that saved it.")
    if not all(np.isfinite(array).all() for array in arrays.values()):
        raise UserError(f"{path} holds NaN or infinity. Choose an earlier load_step.")
    return translate(module, arrays)
