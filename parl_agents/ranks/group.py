"""The ranks' processes. The run's own process is not a rank, so it can always end them."""

import concurrent.futures
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any

from parl_agents.errors import RankError
from parl_agents.processes.child import Child, ChildLostError, ChildRaisedError
from parl_agents.ranks.store import LOOPBACK, open_store

ANSWER_SECONDS = 300.0
# When a rank dies, the others fail too, and may be heard first.
_CAUSE_SECONDS = 1.0


class Group:
    def __init__(self, devices: Sequence[str]) -> None:
        self.devices = devices
        self.children: list[Child] = []

    def start(self) -> None:
        with open_store() as port:
            for rank in range(len(self.devices)):
                variables = self._variables(rank, port)
                self.children.append(Child("parl_agents.ranks.rank:Rank", variables))
            self.call_all("join", port)

    def call_all(self, *message: Any) -> list[Any]:
        return self.call_each([message] * len(self.devices))

    def call_each(self, messages: Sequence[tuple[Any, ...]]) -> list[Any]:
        """One message for each rank, and their answers."""
        calls = [child.submit(one) for child, one in zip(self.children, messages, strict=True)]
        done, waiting = concurrent.futures.wait(calls, ANSWER_SECONDS, "FIRST_EXCEPTION")
        if waiting or any(call.exception() for call in done):
            concurrent.futures.wait(waiting, _CAUSE_SECONDS)
            raise self._failure(calls) from None
        return [call.result() for call in calls]

    def close(self) -> None:
        """At once: a rank has nothing to save, and may be waiting for one that is gone."""
        for child in self.children:
            child.close(patience=0)

    def _failure(self, calls: Sequence[Future]) -> Exception:
        names = [f"Rank {rank} ({device})" for rank, device in enumerate(self.devices)]
        errors = {name: c.exception() for name, c in zip(names, calls, strict=True) if c.done()}
        if lost := [f"{k} {e}." for k, e in errors.items() if isinstance(e, ChildLostError)]:
            return RankError(" ".join([*lost, "If nobody ended it, check the free memory."]))
        for name, error in errors.items():
            if isinstance(error, ChildRaisedError) and error.user_error:
                return error.user_error
            if error:
                return RankError(f"{name} failed:\n{str(error).strip()}")
        return RankError(f"The ranks gave no answer for {ANSWER_SECONDS:g} s: one of them hangs.")

    def _variables(self, rank: int, port: int) -> dict[str, str]:
        count, address = len(self.devices), f"{LOOPBACK}:{port}"
        kind, _, card = self.devices[rank].partition(":")
        return {
            "PADDLE_DISTRI_BACKEND": "nccl" if kind == "gpu" else "gloo",
            "PADDLE_TRAINER_ID": str(rank),
            "PADDLE_TRAINERS_NUM": str(count),
            "PADDLE_CURRENT_ENDPOINT": address,
            "PADDLE_TRAINER_ENDPOINTS": ",".join([address] * count),
            "FLAGS_selected_gpus": card or "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            "NCCL_IB_DISABLE": "1",
        }
