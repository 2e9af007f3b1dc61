"""A3C on 24 copies of a class with its own thread, `get_state()` and `send_action()`.

The class needs one thing for that: the state's key "reward" holds what the last action earned.
"""

import contextlib
import queue
import random
import threading
import time

import parl_agents as pa

HOLD, BUY = 0, 1


class Market(threading.Thread):
    """Buy one unit within 24 ticks. The price moves whether or not there is an answer."""

    def __init__(self, tick: float = 0.02) -> None:
        super().__init__()
        self.tick = tick
        self.states: queue.Queue = queue.Queue()
        self.actions: queue.Queue = queue.Queue()

    def run(self) -> None:
        start, prices, paid = time.monotonic(), [0.0], None
        for tick in range(24):
            prices.append(0.7 * prices[-1] + random.gauss(0, 1))
            state = {"price": prices[-1], "ticks_left": 24 - tick, "has_bought": paid is not None}
            self.states.put((state, False))
            action = HOLD
            with contextlib.suppress(queue.Empty):
                action = self.actions.get(timeout=self.tick / 2)
            if paid is None and (action == BUY or tick == 23):
                paid = prices[-1]
            time.sleep(max(0, start + (tick + 1) * self.tick - time.monotonic()))
        self.states.put(({"reward": sum(prices[1:]) / 24 - paid}, True))

    def get_state(self) -> tuple[dict, bool]:
        return self.states.get()

    def send_action(self, action: int) -> None:
        self.actions.put(action)


if __name__ == "__main__":
    run = pa.train(
        "a3c",
        env=pa.Polled(Market, action_space=2),
        sessions=24,
        tick_seconds=0.02,
        deadline_seconds=0.01,
        default_action=HOLD,
        rollout_steps=24,
        steps=40_000,
    )
    print(run.summary)
