"""A mixer of your own and a learner that adds to QMIX's loss. From a shell, the same is

parl-agents train examples/own_mixer.py:CautiousQMIX --mixer examples/own_mixer.py:WeightedSum
"""

import paddle
from paddle import Tensor, nn

import parl_agents as pa
from parl_agents.algorithms import QMIX, Episodes
from parl_agents.models import Model


class WeightedSum(Model):
    """The state gives each agent's value a positive weight, and adds a bias."""

    def __init__(self, n_agents: int, state_size: int, mixing_size: int = 32) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(state_size, mixing_size), nn.ReLU(), nn.Linear(mixing_size, n_agents + 1)
        )

    def forward(self, q: Tensor, state: Tensor) -> Tensor:  # [steps, agents], [steps, S] -> [steps]
        outputs = self.layers(state)
        return (q * nn.functional.softplus(outputs[:, 1:])).sum(axis=1) + outputs[:, 0]


class CautiousQMIX(QMIX):
    """Keeps the team's values small unless the rewards call for more."""

    def loss(self, batch: Episodes) -> tuple[Tensor, dict[str, Tensor]]:
        loss, outputs = super().loss(batch)
        penalty = paddle.square(outputs["q_taken_mean"]).mean()
        return loss + 1e-3 * penalty, outputs | {"penalty": penalty}


if __name__ == "__main__":
    run = pa.train(CautiousQMIX, env="battle/3m", mixer=WeightedSum)
    print(f"{run.summary['win_rate']:.0%} of the battles won after {run.summary['steps']:,} steps")
