from paddle import nn

from parl_agents.models import Model


class Branching(Model):
    """It cannot be compiled."""

    def __init__(self, size, actions):
        super().__init__()
        self.layer = nn.Linear(size, actions)

    def forward(self, obs):
        return self.layer(obs) if float(obs.sum()) > -1e9 else self.layer(-obs)
