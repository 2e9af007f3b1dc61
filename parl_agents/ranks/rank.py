"""A rank's side: a copy of the agent, which steps on its shard together with the others."""

import functools
from typing import Any

import paddle

from parl_agents.agents.host import one_blas_thread
from parl_agents.algorithms.optimizers import Tensors, parameters_of
from parl_agents.compile import Update
from parl_agents.compile.eager import to_array
from parl_agents.processes.shipping import unpack
from parl_agents.ranks.collective import join_group, sum_gradients
from parl_agents.ranks.ledger import Ledger
from parl_agents.ranks.shards import Shard
from parl_agents.seeding import Purpose, Seeds, seed_globals
from parl_agents.spaces import Columns


class Rank:
    """A message is a method's name, followed by its arguments."""

    def __call__(self, message: tuple[Any, ...]) -> Any:
        return getattr(self, message[0])(*message[1:])

    def join(self, port: int) -> None:
        join_group(port)
        self._number = paddle.distributed.get_rank()
        self._count = paddle.distributed.get_world_size()

    def build(self, recipe: bytes, device: str) -> None:
        """`recipe` is a function that builds the agent on a device."""
        self._agent = unpack(recipe)(device)
        self._update = Update(self._agent.alg, enabled=False)
        self._ledger = Ledger(self._agent.alg)
        self._seeds = Seeds(self._agent.config.seed, Purpose.PADDLE)
        one_blas_thread()  # Never undone: the other cores belong to the other ranks.

    def restore_optimizer(self, state: dict[str, Any]) -> None:
        self._agent.restore_optimizer(state)

    def saved_optimizer(self) -> dict[str, Any] | None:
        return None if self._number else self._agent.saved_optimizer()

    def step(
        self, changes: dict[str, Any], lr: float, shard: Shard
    ) -> tuple[Columns, dict[str, Any]]:
        """The loss's named outputs and, from rank 0, what the step has changed."""
        algorithm = self._agent.alg
        self._ledger.take(changes)
        algorithm.lr = lr
        # From the count of updates, so that dropout differs between ranks and resumes exactly.
        seed = self._seeds[algorithm.updates * self._count + self._number]
        paddle.seed(seed)
        seed_globals(seed)
        learn = functools.partial(self._learn, share=shard.share)
        outputs = self._update.step_eagerly(learn, shard.columns, copy=False)
        arrays = {name: to_array(value) for name, value in outputs.items()}
        return arrays, {} if self._number else self._ledger.changes()

    def _learn(self, columns: Tensors, share: float) -> Tensors:
        algorithm = self._agent.alg
        outputs = algorithm.objective(columns)
        algorithm.optimizer.clear_grad()
        (outputs["loss"] * share).backward()
        with paddle.no_grad():
            sum_gradients(parameters_of(algorithm.optimizer))
        algorithm.optimizer.step()
        return outputs
