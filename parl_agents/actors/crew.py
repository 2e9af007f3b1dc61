"""The processes of a run's actors, on this machine or on a cluster."""

import contextlib
import threading
import time
from collections.abc import Callable

from parl_agents.devices import usable_cores
from parl_agents.memory import require_memory
from parl_agents.parl_seam import require_xparl
from parl_agents.processes.child import Child
from parl_agents.processes.entry import thread_limits
from parl_agents.processes.link import Link
from parl_agents.settings.policy_schema import A3CConfig
from parl_agents.settings.schema import RunConfig

HANDLER = "parl_agents.actors.actor:Actor"
_BYTES_FOR_EACH = 60e6  # The least that a local actor does not share with the others.
_PATIENCE_SECONDS = 5.0


class Crew:
    def __init__(self, new_link: Callable[[], Link], count: int) -> None:
        self._new_link = new_link
        self._dismissals: list[threading.Thread] = []
        self.links = [new_link() for _ in range(count)]

    def replace(self, index: int) -> None:
        """The old process is ended in the background, so that the other actors go on."""
        dismissal = threading.Thread(target=self.links[index].close, daemon=True)
        dismissal.start()
        self._dismissals = [dismissal, *filter(threading.Thread.is_alive, self._dismissals)]
        self.links[index] = self._new_link()

    def close(self) -> None:
        for link in self.links:
            link.hang_up()
        deadline = time.monotonic() + _PATIENCE_SECONDS
        for link in self.links:
            link.close(max(0.0, deadline - time.monotonic()))
        for dismissal in self._dismissals:
            dismissal.join(2 * _PATIENCE_SECONDS)


def hire(config: RunConfig, cleanup: contextlib.ExitStack) -> Crew | None:
    """Start the processes, if the run has actors. They load while the learner does."""
    if not config.actors:
        return None
    count = _processes(config)
    if config.cluster:
        return _hire_on_cluster(config.cluster, count, cleanup)
    require_memory(count * _BYTES_FOR_EACH, f"Starting {count} actors", "Use fewer.")
    crew = Crew(lambda: Child(HANDLER, _one_cpu()), count)
    cleanup.callback(crew.close)
    return crew


def _processes(config: RunConfig) -> int:
    """A3C's workers share the cores that the learner leaves. On a cluster each has a job."""
    if not isinstance(config, A3CConfig):
        return config.actors
    spare = config.actors if config.cluster else max(1, usable_cores() - 1)
    return config.actor_processes or min(config.actors, spare)


def _hire_on_cluster(address: str, count: int, cleanup: contextlib.ExitStack) -> Crew:
    require_xparl()
    from parl_agents.processes.cluster import Cluster

    cluster = cleanup.enter_context(contextlib.closing(Cluster(address, count)))
    crew = Crew(lambda: cluster.link(HANDLER, _one_cpu()), count)
    cleanup.callback(crew.close)
    cluster.require_jobs(crew.links)
    return crew


def _one_cpu() -> dict[str, str]:
    return thread_limits(1) | {"CUDA_VISIBLE_DEVICES": ""}
