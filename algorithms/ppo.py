"""PPO (Schulman et al., 2017), and its forms for teams. `A2C.loss` has the rest of the loss."""

from typing import Any

import paddle
from paddle import Tensor

from parl_agents.algorithms.a2c import A2C, one_per_row
from parl_agents.algorithms.base import Batch
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.errors import UserError

_LARGEST_LOG_RATIO = 20.0  # Keeps the ratio finite.


class PPO(A2C):
    """Each rollout is learned `epochs` times in batches of `batch_size` rows, or until a batch
    shows that the policy has moved by more than `max_kl`. The further keywords are A2C's.
    """

    NAME = "ppo"

    def __init__(
        self,
        model: paddle.nn.Layer,
        gamma: float = 0.99,
        lr: float = 1e-3,
        *,
        clip: float = 0.2,
        epochs: int = 10,
        batch_size: int = 256,
        max_kl: float | None = None,
        normalize_advantages: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(model, gamma, lr, normalize_advantages=normalize_advantages, **settings)
        if epochs < 1 or batch_size < 1 or clip < 0:
            raise UserError("epochs and batch_size must be 1 or more, and clip 0 or more.")
        self.clip = clip
        self.epochs = epochs
        self.batch_size = batch_size
        self.max_kl = max_kl

    def surrogate(self, log_prob: Tensor, batch: Batch) -> tuple[Tensor, Tensors]:
        """`batch.log_prob` was recorded when the action was taken."""
        log_ratio = (log_prob - batch.log_prob).clip(-_LARGEST_LOG_RATIO, _LARGEST_LOG_RATIO)
        ratio = log_ratio.exp()
        # min(r A, clip(r) A), since only the bound on the side that A favours can count.
        gain = paddle.minimum(
            ratio * batch.advantage, batch.advantage + self.clip * batch.advantage.abs()
        )
        with paddle.no_grad():
            approx_kl = (batch.credit * (ratio - 1 - log_ratio)).mean()
            clipped = (batch.credit * ((ratio - 1).abs() > self.clip).astype("float32")).mean()
        return gain, {"approx_kl": approx_kl, "clip_fraction": clipped}


class IPPO(PPO):
    """One network for every agent, whose value sees only what that agent sees."""

    NAME = "ippo"
    NEXT_STATE = "next_memory"

    def prepare(self, columns: Tensors) -> Batch:
        batch = Batch(columns, obs=self.preprocess(columns))
        if "memory" in batch:
            batch["state"] = batch.pop("memory")
        return batch


class MAPPO(IPPO):
    """The value comes from `critic(team_state, inputs)` (Yu et al., 2022)."""

    NAME = "mappo"

    def __init__(
        self, model: paddle.nn.Layer, critic: paddle.nn.Layer, *rates: float, **settings: Any
    ) -> None:
        self.critic = critic
        super().__init__(model, *rates, **settings)

    def trained_parameters(self) -> list[Tensor]:
        return [*self.model.parameters(), *self.critic.parameters()]

    def value(self, features: Any, batch: Batch) -> Tensor:
        return one_per_row(self.critic(self.preprocess.state(batch.team_state), batch.obs))
