"""The network that all agents of a team share, and what it is fed.

B is the rows (one for each agent), I the inputs, A the actions and H the memory. A network has
`forward(inputs) -> q` or, with a `memory_size`, `forward(inputs, memory) -> (q, memory)`.
"""

from collections.abc import Mapping, Sequence

import paddle
from paddle import Tensor, nn
from paddle.nn import functional as F

from parl_agents.models.base import Model
from parl_agents.models.layers import dense, linear
from parl_agents.models.preprocess import Normalizer
from parl_agents.teams.base import TeamSpaces


class AgentNetwork(Model):
    """ReLU layers of the widths `hidden`, then a GRU as wide as the last. PyMARL's, by default."""

    def __init__(
        self, inputs: int, n_actions: int, hidden: Sequence[int] = (64,), recurrent: bool = True
    ) -> None:
        super().__init__()
        self.layers = nn.LayerList(map(linear, [inputs, *hidden], hidden))
        self.memory_size = hidden[-1] if recurrent else 0
        if recurrent:
            self.gru = nn.GRU(hidden[-1], hidden[-1], time_major=True)
        self.head = linear(hidden[-1], n_actions)

    def forward(
        self, inputs: Tensor, memory: Tensor | None = None
    ) -> Tensor | tuple[Tensor, Tensor]:
        if not self.memory_size:
            return dense(self.head, self.encode(inputs))
        memory = self.gru[0].cell(self.encode(inputs), memory)[0]
        return self.head(memory), memory

    def encode(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = dense(layer, x, relu=True)
        return x


def memory_size(network: nn.Layer) -> int:
    return getattr(network, "memory_size", 0)


def unroll(network: nn.Layer, inputs: Tensor, widths: Sequence[int]) -> tuple[Tensor, Tensor]:
    """q [rows, A], and the memory after each row or else the inputs themselves.

    The rows are packed: `widths[t]` of them for time t, and the widths never grow.
    """
    if not memory_size(network):
        return network(inputs), inputs
    if type(network).forward is AgentNetwork.forward:
        from parl_agents.models.gru import packed_gru  # Loads Numba.

        memories = packed_gru(network.gru, network.encode(inputs), widths)
        return dense(network.head, memories), memories
    memory, steps = paddle.zeros([widths[0], memory_size(network)], inputs.dtype), []
    for rows in inputs.split(list(widths)):
        q, memory = network(rows, memory[: rows.shape[0]])
        steps.append((q, memory))
    return paddle.concat([q for q, _ in steps]), paddle.concat([memory for _, memory in steps])


class AgentInputs(nn.Layer):
    """Joins an agent's observation, its last action and its number, the last two one-hot."""

    def __init__(
        self,
        spaces: TeamSpaces,
        last_action: bool = True,
        agent_id: bool = True,
        normalize: bool = False,
    ) -> None:
        super().__init__()
        self.one_hots = {"last_action": spaces.n_actions} if last_action else {}
        self.one_hots |= {"agent_id": spaces.n_agents} if agent_id else {}
        self.size = spaces.obs_size + sum(self.one_hots.values())
        self.obs = Normalizer(spaces.obs_size) if normalize else nn.Identity()
        self.state = Normalizer(spaces.state_size) if normalize else nn.Identity()

    def forward(self, columns: Mapping[str, Tensor]) -> Tensor:  # [B, O], [B], [B] -> [B, I]
        parts = [one_hot(columns[name], size) for name, size in self.one_hots.items()]
        return paddle.concat([self.obs(columns["obs"]), *parts], axis=1)


def one_hot(index: Tensor, size: int) -> Tensor:  # [...] -> [..., size]
    """All zeros for -1, which is the last action at an episode's start."""
    return F.one_hot(index + 1, size + 1)[..., 1:]
