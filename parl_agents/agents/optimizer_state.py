"""An Algorithm's optimiser as plain arrays, under names that are the same in every process."""

import re
from typing import Any

import numpy as np
import paddle

from parl_agents.algorithms import Algorithm
from parl_agents.algorithms.optimizers import Optimizer
from parl_agents.compile.eager import to_array


def of(algorithm: Algorithm) -> dict[str, Any]:
    state = {
        name: value if isinstance(value, int | dict) else np.array(to_array(value))
        for name, value in algorithm.optimizer.state_dict().items()
    }
    return _renamed(algorithm, state, saving=True)


def restore(algorithm: Algorithm, state: dict[str, Any]) -> None:
    algorithm.optimizer.set_state_dict(_renamed(algorithm, state, saving=False))


def _renamed(algorithm: Algorithm, state: dict[str, Any], saving: bool) -> dict[str, Any]:
    """Paddle's optimisers name moments after automatic names, which differ between builds."""
    if isinstance(algorithm.optimizer, Optimizer):
        return state
    members: list[tuple[str, Any]] = []
    for role, member in vars(algorithm).items():
        if isinstance(member, paddle.nn.Layer) and role != "model":
            members += member.named_parameters(role)
    members += [*algorithm.model.named_parameters(), *vars(algorithm).items()]
    pairs = [(p.name, f"<{name}>") for name, p in members if isinstance(p, paddle.Tensor)]
    names = dict(pairs if saving else [pair[::-1] for pair in pairs])
    prefix = re.compile(f"^({'|'.join(map(re.escape, names))})(?=_)")
    return {prefix.sub(lambda found: names[found[0]], k): v for k, v in state.items()}
