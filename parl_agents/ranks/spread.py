"""Has the ranks make an agent's updates."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

from parl_agents.agents.base import Agent
from parl_agents.compile import Update
from parl_agents.devices import rank_devices
from parl_agents.memory import require_memory
from parl_agents.parts import Parts
from parl_agents.processes.shipping import pack
from parl_agents.ranks.group import Group
from parl_agents.ranks.ledger import Ledger
from parl_agents.ranks.refusals import SplitTrial, require_splittable
from parl_agents.ranks.shards import join, split
from parl_agents.spaces import Columns

_BYTES_FOR_A_RANK = 300 * 10**6  # Python and Paddle alone.


class SpreadUpdate(Update):
    """After each step the agent has the new weights. Only the optimiser's moments stay away."""

    def __init__(self, agent: Agent, group: Group) -> None:
        super().__init__(agent.alg, enabled=False)
        self._agent = agent
        self._group = group
        self._ledger = Ledger(agent.alg)
        self._ranks_hold_optimizer = False

    def step_eagerly(self, update: Any, columns: Columns, copy: bool = True) -> dict[str, Any]:
        if not self._ranks_hold_optimizer:
            self._group.call_all("restore_optimizer", self._agent.saved_optimizer())
            self._ranks_hold_optimizer = True
        shards = split(columns, len(self._group.devices))
        changes, lr = self._ledger.changes(), self._algorithm.lr
        answers = self._group.call_each([("step", changes, lr, shard) for shard in shards])
        self._ledger.take(answers[0][1], pass_on=True)
        return join([outputs for outputs, _ in answers], shards)

    def fetch_optimizer(self) -> None:
        if self._ranks_hold_optimizer:
            self._agent.restore_optimizer(self._group.call_all("saved_optimizer")[0])
            self._ranks_hold_optimizer = False


@contextlib.contextmanager
def on_ranks(agent: Agent, build: Callable[..., Agent], parts: Parts) -> Iterator[None]:
    """Within the block the agent learns on ranks, if its `device` names several.

    Each builds its copy with `build(config, spaces, parts, device)`.
    """
    if not (devices := rank_devices(agent.config.device)):
        yield
        return
    require_splittable(agent, len(devices))
    require_memory(len(devices) * _BYTES_FOR_A_RANK, f"{len(devices)} ranks", "Use fewer.")
    ingredients = agent.config, agent.spaces, dataclasses.replace(parts, env=None)
    recipe = pack(functools.partial(build, *ingredients), "Your Model or Algorithm")
    with contextlib.closing(Group(devices)) as group:
        group.start()
        group.call_each([("build", recipe, device) for device in devices])
        with agent.updating_with(SpreadUpdate(agent, group)):
            yield


def trying_shards(agent: Agent) -> contextlib.AbstractContextManager[None]:
    """Within the block, an agent that is meant for ranks refuses a loss that cannot be split."""
    if not (devices := rank_devices(agent.config.device)):
        return contextlib.nullcontext()
    require_splittable(agent, len(devices))
    return agent.updating_with(SplitTrial(agent))
