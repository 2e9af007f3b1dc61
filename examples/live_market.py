"""A3C on 24 copies of a class with its own thread, `get_state()` and `send_action()`.

The class hands its reward over in the state, as "reward": what the previous action earned.
"""

import contextlib
import queue
import random
import threading
import time

import parl_agents as pa

HOLD, BUY = 0, 1
TICK = 0.1  # Seconds. An answer may take half of that.


class Market(threading.Thread):
    """Buy one unit within 24 ticks. The price moves whether or not there is an answer."""

    def __init__(self) -> None:
        super().__init__()
        self.states: queue.Queue = queue.Queue()

    def run(self) -> None:
        start, rng, prices, paid, action = time.monotonic(), random.Random(), [0.0], None, None
        for tick in range(24):
            prices.append(0.7 * prices[-1] + rng.gauss(0, 1))
            state = {"price": prices[-1], "ticks_left": 24 - tick, "has_bought": paid is not None}
            self.actions: queue.Queue = queue.Queue()  # A late action stays in the old one.
            self.states.put((state | {"executed": action}, False))
            action = HOLD
            with contextlib.suppress(queue.Empty):
                action = self.actions.get(timeout=TICK / 2)
            if paid is None and (action == BUY or tick == 23):
                paid = prices[-1]
            time.sleep(max(0, start + (tick + 1) * TICK - time.monotonic()))
        self.states.put(({"reward": sum(prices) / 24 - paid, "executed": action}, True))

    def get_state(self) -> tuple[dict, bool]:
        return self.states.get()

    def send_action(self, action: int) -> None:
        self.actions.put(action)


if __name__ == "__main__":
    run = pa.train(
        "a3c",
        env=pa.Polled(Market, action_space=2),
        sessions=24,
        tick_seconds=TICK,
        deadline_seconds=TICK / 2,
        default_action=HOLD,
        rollout_steps=24,
        lr=2e-3,
        steps=24_000,
    )
    print(run.summary)
