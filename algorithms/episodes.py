"""A batch of whole episodes, without padding.

An episode of L steps has L + 1 slots. The batch has R slots and M steps in all, in time order and,
within a time, from the longest episode to the shortest. N is the agents and A the actions.
"""

import itertools

import paddle
from paddle import Tensor

from parl_agents.algorithms.base import Batch
from parl_agents.errors import UserError
from parl_agents.models.agent_network import unroll


class Episodes(Batch):
    """For each slot: `obs` [R, N, O], the network's `inputs` [R, N, I], `state` [R, S], `mask`
    [R, N, A], `action` and `last_action` [R, N]. For each step: `reward` and `terminated` [M, 1].
    `widths` lists the episodes that have a slot at each time.
    """

    def now(self, values: Tensor) -> Tensor:  # [R, ...] -> [M, ...]
        """At the slot where each step starts."""
        return paddle.gather(values, self.start)

    def next(self, values: Tensor) -> Tensor:  # [R, ...] -> [M, ...]
        """At the slot where each step ends."""
        return values[self.widths[0] :]

    def unroll(self, network: paddle.nn.Layer) -> tuple[Tensor, Tensor]:
        """An agent network's values [R, N, A] and features [R, N, F] over the whole episodes."""
        rows, agents, _ = self.inputs.shape
        widths = [width * agents for width in self.widths]
        q, features = unroll(network, self.inputs.flatten(0, 1), widths)
        return q.reshape([rows, agents, -1]), features.reshape([rows, agents, -1])

    def returns(self, next_value: Tensor, gamma: float, td_lambda: float = 0.0) -> Tensor:
        """TD(λ) targets from the value after each step: [M, X] -> [M, X].

        An episode that was cut bootstraps wholly from its last value.
        """
        if list(next_value.shape)[:-1] != [len(self.reward)]:
            raise UserError(
                f"returns() takes values of shape [{len(self.reward)}, X], one row for each step, "
                f"not {list(next_value.shape)}. Use batch.next(), and unsqueeze(1) for one column."
            )
        discount = gamma * (1 - self.terminated)
        one_step = self.reward + discount * next_value.detach()
        if not td_lambda:
            return one_step
        # On the host: it is a few small sums for each time.
        returns, values = one_step.numpy(), next_value.numpy()
        weights = td_lambda * discount.numpy()
        starts = [0, *itertools.accumulate(self.widths[1:])]
        for time in reversed(range(len(self.widths) - 2)):
            later = returns[starts[time + 1] : starts[time + 2]]
            going_on = slice(starts[time], starts[time] + len(later))
            returns[going_on] += weights[going_on] * (later - values[going_on])
        return paddle.to_tensor(returns, place=one_step.place)
