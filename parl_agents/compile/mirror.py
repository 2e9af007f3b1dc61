"""Moves a target network toward its source through NumPy views, at a fraction of eager's cost."""

import numpy as np
import paddle

from parl_agents.compile.program import view


class Mirror:
    """Does what `blend_weights` does, for two layers on the CPU and a share below 1."""

    def __init__(self) -> None:
        self._tensors: list[paddle.Tensor] = []
        self._identity: list[int] = []
        self._pairs: list[tuple[np.ndarray, np.ndarray]] = []

    def blend(self, source: paddle.nn.Layer, target: paddle.nn.Layer, share: float) -> None:
        if self._identify(source, target) != self._identity:
            sources = source.state_dict()
            pairs = {id(t): (sources[name], t) for name, t in target.state_dict().items()}.values()
            self._tensors = [tensor for pair in pairs for tensor in pair]
            self._pairs = [(view(source), view(target)) for source, target in pairs]
            self._identity = self._identify(source, target)
        for new, old in self._pairs:
            if old.dtype.kind != "f":
                old[...] = new
            else:
                np.add(old, share * (new - old), out=old)

    def _identify(self, source: paddle.nn.Layer, target: paddle.nn.Layer) -> list[int]:
        return [id(source), id(target), *map(paddle.Tensor.data_ptr, self._tensors)]
