"""What the multi-agent Algorithms share: their batch, their policy and their optimisers."""

import copy
from typing import Any

import paddle
from paddle import Tensor

from parl_agents.algorithms.actions import best_action
from parl_agents.algorithms.base import Algorithm
from parl_agents.algorithms.episodes import Episodes
from parl_agents.algorithms.optimizers import Tensors
from parl_agents.errors import UserError
from parl_agents.models.agent_network import memory_size
from parl_agents.models.host import one_backward_pass


def per_step(value: Tensor, steps: int, mixer: paddle.nn.Layer) -> Tensor:
    """A mixer's result as [M]. Any other shape would broadcast into a wrong loss."""
    if list(value.shape)[:1] != [steps] or value.size != steps:
        raise UserError(
            f"{type(mixer).__name__} must return one value for each step, [{steps}], but it "
            f"returned {list(value.shape)}."
        )
    return value.reshape([steps])


def frozen_copy(network: paddle.nn.Layer) -> paddle.nn.Layer:
    target = copy.deepcopy(network)
    target.eval()
    return target


class TeamAlgorithm(Algorithm):
    """One network acts for every agent, each on its own observations. B is rows of agents."""

    def prepare(self, columns: Tensors) -> Episodes:
        batch = Episodes(columns, widths=columns["widths"].tolist())
        rows, agents = batch.action.shape
        each = {
            "obs": batch.obs.flatten(0, 1),
            "last_action": batch.last_action.flatten(),
            "agent_id": paddle.arange(agents).tile([rows]),
        }
        batch["inputs"] = self.preprocess(each).reshape([rows, agents, -1])
        batch["state"] = self.preprocess.state(batch.state)
        return batch

    def objective(self, columns: Tensors) -> Tensors:
        # The user's own code may take gradients in any way, so it gets Paddle's own operators.
        methods = (type(self).loss, type(self).learn, type(self).update)
        with one_backward_pass(all(m.__module__.startswith(__package__) for m in methods)):
            return super().objective(columns)

    def learn(self, columns: Tensors) -> Any:
        """One update on a raw batch. Returns the named outputs, `loss` among them, or the loss."""
        return self.update(columns)

    def policy(self, columns: Tensors) -> Tensors:
        """`action` [B] and `q` [B, A]: greedy or, given `epsilon` and exponential `noise`, drawn
        from `probabilities`. This is the function that is compiled for acting and export.
        """
        inputs, mask, outputs = self.preprocess(columns), columns["mask"], {}
        if memory_size(self.model):
            q, outputs["next_memory"] = self.model(inputs, columns["memory"])
        else:
            q = self.model(inputs)
        scores = q
        if "noise" in columns:
            # The largest ratio falls on each action with exactly its probability.
            scores = self.probabilities(q, mask, columns["epsilon"]) / columns["noise"]
        return {"action": best_action(scores, mask), "q": q, **outputs}

    def probabilities(self, q: Tensor, mask: Tensor, epsilon: Tensor) -> Tensor:
        """How an exploring agent chooses: [B, A], [B, A] and [1] -> [B, A]."""
        raise NotImplementedError
