"""DQN and its family, as one Algorithm. B is the batch, A the actions, Q the quantiles."""

import copy

import paddle
from paddle import Tensor
from paddle.nn import functional as F

from parl_agents.algorithms.actions import best_action, pick
from parl_agents.algorithms.base import Algorithm, Batch, checked_share
from parl_agents.algorithms.optimizers import Adam, Tensors
from parl_agents.errors import UserError
from parl_agents.models.base import blend_weights
from parl_agents.models.layers import Observation


def expected(values: Tensor) -> Tensor:  # [B, A] or [B, A, Q] -> [B, A]
    return values.mean(axis=2) if len(values.shape) == 3 else values


def huber(prediction: Tensor, target: Tensor) -> Tensor:
    return F.smooth_l1_loss(prediction, target, reduction="none")


def quantile_loss(prediction: Tensor, target: Tensor) -> Tensor:  # [B, Q], [B, Q] -> [B]
    """The quantile Huber loss (Dabney et al., 2018), averaged over both sets of quantiles."""
    count = prediction.shape[1]
    levels = (paddle.arange(count, dtype="float32") + 0.5).unsqueeze(1) / count  # [Q, 1]
    error = target.unsqueeze(1) - prediction.unsqueeze(2)  # [B, predicted, target]
    weight = (levels - (error < 0).astype("float32")).abs()
    return (weight * huber(error, paddle.zeros_like(error))).mean(axis=[1, 2])


class DQN(Algorithm):
    """Deep Q-learning. Dueling, noise, quantiles and memory follow from the model.

    The target network moves by `target_tau` toward the model after each update or, without it,
    is copied every `target_sync_updates`. With both None, call `sync_target` yourself.
    """

    NAME = "dqn"

    def __init__(
        self,
        model: paddle.nn.Layer,
        gamma: float = 0.99,
        lr: float = 1e-3,
        *,
        double: bool = True,
        td_loss: str = "huber",
        max_grad_norm: float | None = 10.0,
        adam_eps: float = 1e-8,
        target_sync_updates: int | None = 100,
        target_tau: float | None = None,
    ) -> None:
        super().__init__(model)
        if td_loss not in ("huber", "squared"):
            raise UserError(f"td_loss must be 'huber' or 'squared', not {td_loss!r}.")
        self.target_model = copy.deepcopy(model)
        self.target_model.eval()
        self.optimizer = Adam(model.parameters(), lr, max_grad_norm, eps=adam_eps)
        self.gamma = checked_share("gamma", gamma)
        self.double = double
        self.td_loss = td_loss
        self.target_sync_updates = target_sync_updates
        self.target_tau = target_tau

    def loss(self, batch: Batch) -> tuple[Tensor, Tensors]:
        """`reward` sums the n steps; `discount` is gamma ** n, or 0 after a true end."""
        values, next_values, next_target_values = (
            self._sequence_values(batch) if "state" in batch else self._step_values(batch)
        )
        chosen = pick(values, batch.action)  # [B] or [B, Q]
        with paddle.no_grad():
            chooser = next_values if self.double else next_target_values
            next_action = best_action(expected(chooser), batch.get("next_mask"))
            per_row = [-1, 1] if len(chosen.shape) == 2 else [-1]
            future = batch.discount.reshape(per_row) * pick(next_target_values, next_action)
            target = batch.reward.reshape(per_row) + future

        if len(chosen.shape) == 2:
            losses = error = quantile_loss(chosen, target)
        else:
            error = target - chosen
            losses = huber(chosen, target) if self.td_loss == "huber" else error.square()
        if "weight" in batch:
            losses = losses * batch.weight
        return losses.mean(), {"td_error": error.abs(), "q": chosen, "target": target}

    def _step_values(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        live, frozen = _noises(batch)
        values = self.model(batch.obs, **live)
        with paddle.no_grad():
            next_values = self.model(batch.next_obs, **live) if self.double else None
            return values, next_values, self.target_model(batch.next_obs, **frozen)

    def _sequence_values(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """Unroll over [sequences, T]; `row` and `next_row` index the steps that are learned."""
        live, frozen = _noises(batch)

        def unroll(model: paddle.nn.Layer, noise: Tensors) -> Tensor:
            state = batch.state
            if "burn_in_obs" in batch:
                with paddle.no_grad():
                    _, warm = model(batch.burn_in_obs, state=state, **noise)
                state = warm * batch.burns_in  # The others start their episode, from zeros.
            return model(batch.obs, state=state, **noise)[0].flatten(0, 1)

        values = unroll(self.model, live)
        with paddle.no_grad():
            next_values = paddle.gather(values, batch.next_row)
            next_target_values = paddle.gather(unroll(self.target_model, frozen), batch.next_row)
        return paddle.gather(values, batch.row), next_values, next_target_values

    def predict(self, obs: Observation) -> Tensor:
        """The action values, [B, A]."""
        return expected(self.model(obs))

    def policy(self, columns: Tensors) -> Tensors:
        """Greedy `action` [B] and `q` [B, A] for raw observations, with `mask`, `noise` and
        `state` where they apply. This is the function that is compiled for acting and export.
        """
        obs = self.preprocess(columns)
        noise = {"noise": columns["noise"]} if "noise" in columns else {}
        memory = {}
        if "state" in columns:
            values, state = self.model(_one_step(obs), state=columns["state"], **noise)
            q, memory = expected(values.squeeze(1)), {"next_state": state}
        else:
            q = expected(self.model(obs, **noise)) if noise else self.predict(obs)
        return {"action": best_action(q, columns.get("mask")), "q": q, **memory}

    def learn(
        self, obs: Tensor, action: Tensor, reward: Tensor, next_obs: Tensor, terminal: Tensor
    ) -> Tensor:
        """One eager update with PARL's arguments. As in PARL, the caller syncs the target."""
        batch = {
            "obs": obs,
            "action": action.reshape([-1]).astype("int64"),
            "reward": reward.reshape([-1]).astype("float32"),
            "next_obs": next_obs,
            "discount": self.gamma * (1 - terminal.reshape([-1]).astype("float32")),
        }
        return self.update(batch)["loss"]

    def sync_target(self, share: float = 1.0) -> None:
        blend_weights(self.model, self.target_model, share)


def _noises(batch: Batch) -> tuple[Tensors, Tensors]:
    if "noise" not in batch:
        return {}, {}
    return {"noise": batch.noise[:1]}, {"noise": batch.noise[1:]}


def _one_step(obs: Observation) -> Observation:  # [B, ...] -> [B, 1, ...]
    if isinstance(obs, dict):
        return {name: part.unsqueeze(1) for name, part in obs.items()}
    return obs.unsqueeze(1)
