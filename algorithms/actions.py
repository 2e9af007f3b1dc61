"""Choosing among action values. B is the batch, A the actions, Q the quantiles."""

import paddle
from paddle import Tensor
from paddle.nn import functional as F


def pick(values: Tensor, index: Tensor) -> Tensor:
    """[..., A] and [...] -> [...], or [B, A, Q] and [B] -> [B, Q]."""
    axis = len(index.shape)
    if len(values.shape) == axis + 1:
        return paddle.take_along_axis(values, index.unsqueeze(axis), axis=axis).squeeze(axis)
    return (values * F.one_hot(index, values.shape[1]).unsqueeze(2)).sum(axis=1)


def best_action(q: Tensor, mask: Tensor | None) -> Tensor:  # [..., A], [..., A] -> [...]
    if mask is not None:
        q = paddle.where(mask, q, paddle.full_like(q, float("-inf")))
    return q.argmax(axis=len(q.shape) - 1)
