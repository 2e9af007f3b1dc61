"""In an xparl job: passes calls on to a child process.

So the job answers promptly whatever the handler does, and the learner can tell a slow or dead
handler from a lost host. However the job ends, the child sees its pipe close and ends too.
"""

import concurrent.futures
from collections.abc import Mapping

from parl_agents.processes.child import Child
from parl_agents.processes.link import ChildLostError

HANDLER_VARIABLE = "PARL_AGENTS_HANDLER"
_WAIT_SECONDS = 0.5


class Relay(Child):
    def __init__(self, handler: str, env: Mapping[str, str]) -> None:
        super().__init__("parl_agents.processes.guest:Guest", {**env, HANDLER_VARIABLE: handler})
        self._thread = concurrent.futures.ThreadPoolExecutor(1)

    def pass_on(self, request: bytes) -> bytes | ChildLostError | None:
        self._answer = self._thread.submit(self._exchange, request)
        return self.wait()

    def wait(self) -> bytes | ChildLostError | None:
        """None if the handler is still at work."""
        try:
            return self._answer.result(_WAIT_SECONDS)
        except concurrent.futures.TimeoutError:
            return None
        except ChildLostError as error:
            return error
