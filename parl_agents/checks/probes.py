"""Tiny tasks whose best action changes under one kind of fault, in the order that they are run.

Each starts with a choice between two actions, and no later action matters. So the right values are
the same for every policy: on-policy, off-policy and n-step learners all have one answer. A probe
needs only what those before it have shown to work.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

from parl_agents.checks.causes import Cause

STATES, ACTIONS = 8, 2
SAME, OPPOSITE = "the same choice", "a choice whose better action is the other one"


class Move(NamedTuple):
    reward: float
    to: str  # At a true end, this is only the last observation.
    ends: bool = False


@dataclasses.dataclass(frozen=True)
class Probe:
    name: str
    question: str
    task: str
    better: Move
    worse: Move
    causes: tuple[Cause, ...]  # The faults that make `worse` look better in every state.
    unsteady_causes: tuple[Cause, ...] = (Cause.NOT_CLEARED, Cause.BROADCAST)  # And in only some.
    spread: float = 0.0  # Half of the choices pay this much more for either action, and half less.
    onward: Mapping[str, Move] = dataclasses.field(default_factory=dict)
    other_starts: tuple[str, ...] = ()
    gamma: float = 0.9
    time_limit: int = 10
    sets_pace: bool = False  # It cannot be passed before a warm-up or a first target sync is over.

    @property
    def choices(self) -> int:
        """All spare states pose the choice, so that luck is unlikely to get each one right."""
        return STATES - len(self.onward)

    def offset(self, choice: int) -> float:
        """Opposite choices have opposite offsets, which say nothing of the better action."""
        return self.spread * (-1) ** (choice + choice // 2)

    def value(self, move: Move) -> float:
        return move.reward + (0 if move.ends else self.gamma * self.value(self.onward[move.to]))


REWARD = Probe(
    "reward",
    "Does it learn which action pays more?",
    "Each episode is one step. The better action pays 1, and the other 0.5.",
    better=Move(1.0, OPPOSITE, ends=True),
    worse=Move(0.5, OPPOSITE, ends=True),
    causes=(Cause.SWAPPED, Cause.WRONG_SIGN),
    unsteady_causes=(Cause.NOT_APPLIED, Cause.BROADCAST, Cause.NOT_CLEARED),
    sets_pace=True,
)
# A broadcast loss keeps 1 / B of each difference, and piled-up gradients swing around it. Either
# can order the actions of the first probe, but not these.
PRECISION = Probe(
    "precision",
    "Does it see a small difference among large rewards?",
    "Each episode is one step. The actions pay 0.95 and 0.85 in some states, and -0.85 and -0.95 "
    "in the others.",
    better=Move(0.05, OPPOSITE, ends=True),
    worse=Move(-0.05, OPPOSITE, ends=True),
    spread=0.9,
    causes=(Cause.BROADCAST, Cause.NOT_CLEARED),
    unsteady_causes=(Cause.BROADCAST, Cause.NOT_CLEARED),
)
DELAY = Probe(
    "delay",
    "Does a later reward count?",
    "The better action pays -0.3 and then 1. The other pays 0.3 and then -1.",
    better=Move(-0.3, "gain"),
    worse=Move(0.3, "loss"),
    onward={"gain": Move(1.0, SAME, ends=True), "loss": Move(-1.0, SAME, ends=True)},
    causes=(Cause.NOT_SYNCED, Cause.NO_BOOTSTRAP, Cause.BROADCAST, Cause.TOO_SHORT),
    sets_pace=True,
)
TRUE_END = Probe(
    "true end",
    "Does the value stop at a true end?",
    "The better action pays 0.55 three times, and the episode ends. The other pays 1 and ends it "
    "at once, which is better only to a learner that believes that play goes on.",
    better=Move(0.55, "second"),
    worse=Move(1.0, SAME, ends=True),
    onward={"second": Move(0.55, "third"), "third": Move(0.55, "third", ends=True)},
    causes=(Cause.END_BOOTSTRAPS,),
)
DISCOUNT = Probe(
    "discount",
    "Is gamma used?",
    "The better action pays 0.6 at once. The other pays 1 two steps later, which is worth 0.25.",
    better=Move(0.6, SAME, ends=True),
    worse=Move(0.0, "second"),
    onward={"second": Move(0.0, "third"), "third": Move(1.0, SAME, ends=True)},
    causes=(Cause.GAMMA_IGNORED,),
    gamma=0.5,
)
TIME_LIMIT = Probe(
    "time limit",
    "Does the value go on past a time limit?",
    "The better action pays -0.2, and a time limit cuts the episode in a state that is about to "
    "pay 1. The other pays 0.2, and is cut in one that is about to pay -1. Other episodes start "
    "in those two states, and show what they pay.",
    better=Move(-0.2, "rising"),
    worse=Move(0.2, "falling"),
    onward={
        "rising": Move(0.0, "gain"),
        "falling": Move(0.0, "loss"),
        "gain": Move(1.0, "gain", ends=True),
        "loss": Move(-1.0, "loss", ends=True),
    },
    other_starts=("gain", "loss") * 2,
    causes=(Cause.LIMIT_AS_END, Cause.LAST_OBS_LOST),
    time_limit=2,
)
PROBES = (REWARD, PRECISION, DELAY, TRUE_END, DISCOUNT, TIME_LIMIT)
