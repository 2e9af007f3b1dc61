"""What a rank does through `paddle.distributed`: it joins the group and sums gradients."""

import contextlib
import io
import math

import paddle

from parl_agents.errors import RankError, UserError
from parl_agents.ranks.store import LOOPBACK


def join_group(port: int) -> None:
    """The environment's variables name this rank and the back end."""
    core, count = paddle.base.core, paddle.distributed.ParallelEnv().world_size
    store = core.TCPStore(LOOPBACK, port, False, count)
    # Rank 0 would otherwise open Paddle's own store, on every interface.
    core.create_or_get_global_tcp_store = lambda: store
    with contextlib.redirect_stderr(io.StringIO()):  # It lists Paddle's flags.
        paddle.distributed.init_parallel_env()
    ones = paddle.ones([1])
    _sum_over_ranks(ones)
    if ones.item() != count:
        raise UserError(f"{count} ranks each gave 1, and the sum is {ones.item()}. Use one device.")


def sum_gradients(parameters: list[paddle.Tensor]) -> None:
    """Over all ranks, in one exchange. A parameter that no rank used keeps no gradient."""
    used = [parameter.grad is not None for parameter in parameters]
    parts = [paddle.zeros_like(p) if p.grad is None else p.grad for p in parameters]
    flags = paddle.to_tensor(used, dtype=parts[0].dtype)
    flat = paddle.concat([*(part.reshape([-1]) for part in parts), flags])
    _sum_over_ranks(flat)
    *sums, users = flat.split([*(math.prod(p.shape) for p in parameters), len(parameters)])
    for parameter, total, count in zip(parameters, sums, users.tolist(), strict=True):
        if count:
            parameter.grad = total.reshape(parameter.shape)


def _sum_over_ranks(tensor: paddle.Tensor) -> None:
    try:
        paddle.distributed.all_reduce(tensor)
    except (RuntimeError, OSError) as error:
        raise RankError(
            f"Rank {paddle.distributed.get_rank()} cannot reach the others; one may hang. "
            f"Paddle says: {' '.join(str(error).split())[:300]}"
        ) from error
