"""How the Agents of A2C, A3C, PPO, IPPO and MAPPO learn from trajectories."""

from typing import Any

import numpy as np
import paddle

from parl_agents.agents.base import Agent
from parl_agents.algorithms import A2C
from parl_agents.algorithms.base import GivenGradient
from parl_agents.compile import Function, Gradient, Update
from parl_agents.compile.eager import to_array
from parl_agents.errors import UserError
from parl_agents.experience.advantages import Estimator, RewardScaler, minibatches
from parl_agents.experience.trajectories import Trajectories
from parl_agents.spaces import Columns


class OnPolicyAgent(Agent):
    ON_POLICY = True

    def _set_up_learning(self, normalize_rewards: bool, compile: bool) -> None:
        algorithm = self.alg
        self.normalizes_rewards = normalize_rewards
        self._rewards = RewardScaler()
        self._values = Function(algorithm.values, algorithm.model, "The value", compile)
        self._gradient = Gradient(algorithm, compile)
        self._update = Update(algorithm, compile)
        self._given = Update(GivenGradient(algorithm), compile)
        self.learns_itself = type(algorithm).learn is not A2C.learn
        if self.learns_itself:
            self._update.stay_eager("is done by your own learn(); override loss() to be compiled")

    @property
    def backend(self) -> str:
        return "compiled" if self._update.compiled and self._gradient.compiled else "eager"

    @property
    def sequence_length(self) -> int:
        """0 for a Model without memory."""
        return self.alg.sequence_length if getattr(self.alg.model, "state_size", 0) else 0

    def estimator(self) -> Estimator:
        alg = self.alg
        return Estimator(alg.gamma, alg.gae_lambda, self._rewards.scale, alg.normalize_advantages)

    def update_on(self, steps: Trajectories) -> tuple[list[Any], dict[str, Any]]:
        """Each update's loss and the last one's outputs, left on the learner's device."""
        alg, losses = self.alg, list[Any]()
        self.observe_rewards(steps)
        with self.evaluating():
            columns, statistics = self.estimator().estimate(steps, self._values)
        form = (self.sequence_length, alg.batch_size, alg.epochs, self.rng)
        with self.in_mode(training=True):
            for batch in minibatches(columns, steps, *form):
                outputs = self._step(batch, follows=bool(losses))
                loss = outputs["loss"]
                losses.append(loss.item() if isinstance(loss, np.ndarray) else loss)
                if alg.max_kl is not None and self._divergence(outputs) > alg.max_kl:
                    break
        self.observe_inputs(steps.inputs)  # Only now, so that learning saw what acting saw.
        return losses, outputs | statistics

    def apply_gradient(self, gradient: np.ndarray) -> dict[str, Any]:
        """One step of the optimiser, on a flat gradient that was taken elsewhere."""
        outputs = self._given({"gradient": gradient})
        self.alg.updates += 1
        return {name: value for name, value in outputs.items() if name != "loss"}

    def observe_rewards(self, steps: Trajectories) -> None:
        if self.normalizes_rewards:
            self._rewards.observe(steps, self.alg.gamma)

    def observe_inputs(self, inputs: Columns) -> None:
        """Take these rows into the observation statistics, if there are any."""
        raise NotImplementedError

    def start_from(self, state: dict[str, Any]) -> None:
        super().start_from(state)
        if self.normalizes_rewards and "rewards" in state:  # The values are in its units.
            self._rewards.load_state_dict(state["rewards"] | {"running": []})

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"rewards": self._rewards.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._rewards.load_state_dict(state["rewards"])
        for function in (self._policy, self._values, self._update):
            function.expect_to_vary(self._restored_places)

    def _step(self, batch: Columns, follows: bool) -> dict[str, Any]:
        if self.learns_itself:
            outputs = self._update.step_eagerly(self._call_learn, batch)
        else:
            outputs = self._update(batch, follows)
        self.alg.updates += 1
        return outputs

    def _divergence(self, outputs: dict[str, paddle.Tensor]) -> float:
        if "approx_kl" not in outputs:
            raise UserError(
                "max_kl needs an output `approx_kl` from your loss. Add it, or drop it."
            )
        return float(to_array(outputs["approx_kl"]).mean())
