"""What ranks could not learn as one device does."""

import math
from typing import Any

import paddle

from parl_agents.agents.base import Agent
from parl_agents.algorithms import A2C, DQN, Algorithm
from parl_agents.algorithms.optimizers import parameters_of
from parl_agents.algorithms.team import TeamAlgorithm
from parl_agents.compile import Update
from parl_agents.compile.trace import HOOKED_PARAMETERS
from parl_agents.errors import UserError
from parl_agents.ranks.ledger import layers_of
from parl_agents.ranks.shards import size_of, split
from parl_agents.spaces import Columns

_BATCH_NORMS = (paddle.nn.BatchNorm, paddle.nn.layer.norm._BatchNormBase)
_MOST_TRIAL_SHARDS = 8


def require_splittable(agent: Agent, ranks: int) -> None:
    algorithm, own = agent.alg, type(agent.alg)
    config = agent.config
    if algorithm.NAME == "a3c":
        raise _refusal(agent, "A3C's workers take the gradients already", "Use a2c")
    if agent.ON_POLICY and config.recurrent:
        raise _refusal(agent, "a shard would cut through sequences", "Drop recurrent")
    rows = getattr(config, "batch_size", None) or config.rollout_steps * config.streams
    if rows < ranks:
        raise _refusal(agent, f"batch_size is {rows}, for {ranks} ranks", "Raise it")
    if (
        own.learn not in (DQN.learn, A2C.learn, TeamAlgorithm.learn)
        or own.update is not Algorithm.update
    ):
        raise _refusal(
            agent,
            f"{own.__name__} steps in a learn() or update() of its own",
            "Override loss() instead",
        )
    for name, layer in layers_of(algorithm).items():
        if isinstance(layer, _BATCH_NORMS) and layer.training:
            raise _refusal(
                agent, f"the batch norm `{name}` would see only a shard", "Use LayerNorm instead"
            )
    if any(p.name in HOOKED_PARAMETERS for p in parameters_of(algorithm.optimizer)):
        raise _refusal(agent, "a hook would see only a shard's gradient", "Remove the hook")
    rate = getattr(algorithm.optimizer, "_learning_rate", None)
    if isinstance(rate, paddle.optimizer.lr.LRScheduler):
        raise _refusal(agent, "the ranks cannot follow an LRScheduler", "Set lr_end instead")


class SplitTrial(Update):
    """A throw-away agent's update, which first compares the batch's loss with its shards'."""

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent.alg, enabled=False)
        self._agent = agent

    def step_eagerly(self, update: Any, columns: Columns, copy: bool = True) -> dict[str, Any]:
        shards = split(columns, min(max(2, size_of(columns) // 2), _MOST_TRIAL_SHARDS))
        with self._agent.evaluating():
            whole, again = self._loss(columns), self._loss(columns)
            parts = [self._loss(shard.columns) * shard.share for shard in shards]
        tolerance = 1e-4 * sum(map(abs, parts)) + 1e-7
        is_comparable = math.isfinite(whole) and whole == again  # A loss may draw at random.
        if is_comparable and not abs(whole - sum(parts)) <= tolerance:
            raise _refusal(
                self._agent,
                f"a trial batch has the loss {whole:.6g}, but its shards' mean is {sum(parts):.6g}",
                "Make the loss a mean over steps that do not depend on each other",
            )
        return super().step_eagerly(update, columns, copy)

    def _loss(self, columns: Columns) -> float:
        return float(self.eagerly(columns)["loss"].item())


def _refusal(agent: Agent, cause: str, fix: str) -> UserError:
    return UserError(f"Cannot learn on {agent.config.device}: {cause}. {fix}, or use one device.")
