"""The Agent of the DQN family."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import paddle

from parl_agents.acting.dqn import DQNActing
from parl_agents.agents import deployment
from parl_agents.agents.base import Agent, loss_in
from parl_agents.agents.inputs import Inputs
from parl_agents.algorithms import DQN
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.compile import Function, Update
from parl_agents.compile.eager import to_array
from parl_agents.compile.mirror import Mirror
from parl_agents.errors import UserError
from parl_agents.models import Preprocess
from parl_agents.replay import ReplayBuffer
from parl_agents.schedules import Schedule
from parl_agents.spaces import Columns, Spaces

_SAMPLED_AT_ONCE_BYTES = 1 << 19


def overrides_learn(algorithm: type[DQN]) -> bool:
    return algorithm.learn is not DQN.learn


def size_of_input(model: paddle.nn.Layer, name: str) -> int:
    """The model's `state_size` or `noise_size`, if its forward pass takes such an input."""
    takes_it = name in inspect.signature(model.forward).parameters
    return getattr(model, f"{name}_size", 0) if takes_it else 0


class DQNAgent(DQNActing, Agent):
    """Acts epsilon-greedily and learns, compiled where it can.

    With `spaces`, it takes observations as the environment gives them. Without, it hands them to
    the model as float32 arrays. `epsilon` is a number, or a schedule over the actions sampled.
    """

    FAMILY = "dqn"
    spaces: Spaces | None

    def __init__(
        self,
        algorithm: DQN,
        spaces: Spaces | None = None,
        *,
        epsilon: float | Schedule = Schedule(1.0, 0.05, 10_000),  # noqa: B008 (frozen)
        epsilon_hold_steps: float = 1,
        normalize_observations: bool = False,
        compile: bool = True,
        seed: int | None = None,
    ) -> None:
        if not isinstance(algorithm, DQN):
            raise UserError(f"DQNAgent needs a parl_agents.algorithms.DQN, not {algorithm!r}.")
        if normalize_observations and spaces is None:
            raise UserError("normalize_observations needs `spaces`.")
        if spaces:
            algorithm.preprocess = Preprocess(spaces, normalize_observations)
        super().__init__(algorithm, seed, epsilon)
        self.spaces = spaces
        self.epsilon_hold_steps = epsilon_hold_steps
        self.state_size: int = size_of_input(algorithm.model, "state")
        self._noise_size: int = size_of_input(algorithm.model, "noise")
        self.first_action = spaces.first_action if spaces else 0
        self.policy_outputs = ["action", "q"] + ["next_state"] * bool(self.state_size)
        self._inputs = Inputs(spaces, self.probe)
        self._normalizes = normalize_observations
        self._memory: np.ndarray | None = None
        self._policy: Function = Function(algorithm.policy, algorithm.model, "Acting", compile)
        self._update = Update(algorithm, compile)
        self._mirror = Mirror()
        if overrides_learn(type(algorithm)):
            self._update.stay_eager("is done by your own learn(); override loss() to be compiled")
        elif self.state_size:
            self._update.stay_eager("unrolls a recurrent network")

    @property
    def _syncs_as_dqn(self) -> bool:
        own = type(self.alg)
        return own.sync_target is DQN.sync_target and own.target_share is DQN.target_share

    def sample(self, obs: Any, mask: Any = None) -> Any:
        """An exploring action for one observation, or an array of them for a batch."""
        return self._answer(obs, mask, explore=True)

    def predict(self, obs: Any, mask: Any = None) -> Any:
        """The greedy action. `mask` flags the legal actions, unless `obs` holds an action_mask."""
        return self._answer(obs, mask, explore=False)

    def q_values(self, obs: Any) -> np.ndarray:
        """The value of each action. A recurrent agent's memory does not move."""
        columns, single = self._inputs.observations(obs)
        q = self._policy(self._with_state(columns, self._memory))["q"]
        return q[0].copy() if single else q.copy()

    def probe(self, columns: Columns) -> np.ndarray:
        """The values for raw columns, eagerly and in eval mode, so that it leaves no trace."""
        with self.evaluating():
            return self._policy.eagerly(self._with_state(columns, None))["q"]

    def example_inputs(self, rows: int) -> Columns:
        if self.spaces:
            return self._with_state(self.spaces.example(rows), None)
        if not hasattr(self.alg.model, "obs_shape"):
            raise UserError("Export needs the observation's shape. Set `obs_shape` on your Model.")
        obs = np.zeros((rows, *np.atleast_1d(self.alg.model.obs_shape)), np.float32)
        return self._with_state({"obs": obs}, None)

    def reset(self) -> None:
        """Clear a recurrent agent's memory. Call it when an episode starts."""
        self._memory = None

    def learn(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        next_mask: Any = None,
    ) -> float:
        """One update on a batch of steps; returns the loss. `terminated` marks true ends only."""
        if self.state_size:
            raise UserError("A recurrent agent learns from sequences: call learn_from(buffer).")
        batch = self._inputs.steps(
            obs, action, reward, next_obs, terminated, next_mask, self.alg.gamma
        )
        self._inputs.require_mask(batch, "next_mask", "learn()")
        if self._normalizes:
            self.alg.preprocess.observe(batch)
        return self._finite_loss(self._learn(batch))

    def learn_from(self, replay: ReplayBuffer, batch_size: int = 64, updates: int = 1) -> float:
        """Updates from a buffer, with its n-step returns and priorities; returns the last loss."""
        return self._finite_loss(self.update_from(replay, batch_size, updates)[1])

    def update_from(
        self, replay: ReplayBuffer, batch_size: int, updates: int
    ) -> tuple[list[Any], dict[str, Any]]:
        """Each update's loss and the last one's outputs, left on the learner's device."""
        losses: list[Any] = []
        while len(losses) < updates:
            # NumPy's overhead is per call, so small batches are drawn several at a time.
            count = 1
            if updates > 1 and not (replay.prioritized or replay.sequence_length):
                fit = _SAMPLED_AT_ONCE_BYTES // (batch_size * replay.bytes_per_observation or 1)
                count = max(1, min(fit, updates - len(losses)))
            sample = replay.sample(batch_size * count, self.alg.gamma)
            self._inputs.conform(sample.batch)
            self._inputs.require_mask(sample.batch, "next_mask", "the buffer's append()")
            if self._normalizes and not losses:
                self.alg.preprocess.observe(sample.batch)
            for start in range(0, batch_size * count, batch_size):
                rows = slice(start, start + batch_size) if count > 1 else slice(None)
                batch = {name: array[rows] for name, array in sample.batch.items()}
                outputs = self._learn(batch, follows=start > 0 and self._syncs_as_dqn)
                loss = outputs["loss"]
                losses.append(loss.item() if isinstance(loss, np.ndarray) else loss)
            if replay.prioritized:
                replay.update_priorities(sample, _td_errors(outputs, len(sample.batch["action"])))
        return losses, outputs

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"draws": self._draws}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._draws = state["draws"]
        for function in (self._policy, self._update):
            function.expect_to_vary(self._restored_places)

    def sync_target(self, share: float = 1.0) -> None:
        if share == 1:
            self.alg.sync_target()
        elif self._update.compiled and self._syncs_as_dqn:
            self._mirror.blend(self.alg.model, self.alg.target_model, share)
        else:
            self.alg.sync_target(share)

    def save_inference_model(
        self,
        save_path: str | Path,
        input_shape_list: list[list[int | None]],
        input_dtype_list: list[str],
        model: paddle.nn.Layer | None = None,
    ) -> None:
        """As PARL's: the action values in Paddle's inference format, from raw observations."""
        if model is not None:
            specs = list(map(paddle.static.InputSpec, input_shape_list, input_dtype_list))
            paddle.jit.save(model, str(save_path), specs)
            return
        names = [leaf.name for leaf in self.spaces.leaves] if self.spaces else ["obs"]
        names += ["state"] * bool(self.state_size)
        if not len(names) == len(input_shape_list) == len(input_dtype_list):
            raise UserError(f"Give one shape and one type for each of: {', '.join(names)}.")
        deployment.save_paddle_outputs(
            self, Path(save_path), names, input_shape_list, input_dtype_list, ["q"]
        )

    def _learn(self, batch: Columns, follows: bool = False) -> dict[str, Any]:
        if self.first_action:
            batch["action"] = batch["action"] - self.first_action
        if self._noise_size:
            batch["noise"] = self._noise(2)
        if overrides_learn(type(self.alg)):
            outputs = self._update.step_eagerly(self._learn_as_in_parl, batch)
        else:
            outputs = self._update(batch, follows)
        self.alg.updates += 1
        if share := self.alg.target_share():
            self.sync_target(share)
        return outputs

    def _learn_as_in_parl(self, columns: Tensors) -> Tensors:
        batch = self.alg.prepare(columns)
        if extra := sorted(batch.keys() - {"obs", "action", "reward", "next_obs", "discount"}):
            raise UserError(f"Your learn() cannot receive `{extra[0]}`. Override loss() instead.")
        terminal = (batch.discount == 0).astype("float32")
        action, reward, terminal = (x.unsqueeze(1) for x in (batch.action, batch.reward, terminal))
        loss = self.alg.learn(batch.obs, action, reward, batch.next_obs, terminal)
        return {"loss": loss_in(loss)}

    def _answer(self, obs: Any, mask: Any, explore: bool) -> Any:
        columns, single = self._inputs.to_act_on(obs, mask, explore)
        actions, self._memory, _ = self.act(columns, self._memory, explore)
        return int(actions[0]) if single else actions


def _td_errors(outputs: dict[str, Any], rows: int) -> np.ndarray:
    errors = to_array(outputs.get("td_error", 0.0)).ravel()
    if len(errors) != rows:
        raise UserError(
            "Prioritised replay needs loss() to return one `td_error` for each row of the batch: "
            '`return loss, {"td_error": error}`.'
        )
    return errors
