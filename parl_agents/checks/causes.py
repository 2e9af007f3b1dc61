"""The faults that a failed check can point to, and how to put each right."""

import enum


class Cause(enum.Enum):
    RAISED = "Your code raised the error above."
    TOO_SHORT = (
        "The training is too short for these settings: a long warm-up, a low learning rate, or "
        "rare updates or target syncs. Scale them with `steps`, or raise --steps."
    )
    STOPS_EARLY = (
        "The loop stops early. Let it run until it has taken `steps` steps, however many episodes "
        "that is: a probe's episodes last one to three steps."
    )
    NO_RESET = (
        "The loop steps on after the episode is over. Reset on `terminated or truncated`, or on "
        "`done` in an old loop."
    )
    NO_EXPLORATION = (
        "There is no exploration, or too little. Training must sometimes take an action other "
        "than the greedy one: look at epsilon's start, its decay and the direction of its test."
    )
    NOT_APPLIED = (
        "The gradients are never applied. Call backward() and then the optimiser's step(), and "
        "give the optimiser the parameters of the network that acts."
    )
    NOT_CLEARED = (
        "The gradients are never cleared, so they pile up. Call clear_grad() (in PyTorch, "
        "zero_grad()) once for each update. Far too high a learning rate looks the same."
    )
    BROADCAST = (
        "The loss mixes the shapes [B] and [B, 1], which broadcast to [B, B], so each target is "
        "pulled to the batch's mean. Give prediction, reward, end flag and target one shape."
    )
    SWAPPED = (
        "The state and the next state are swapped, or `obs = next_obs` comes before the step is "
        "stored. Follow their order from the loop through the replay to `learn`."
    )
    WRONG_SIGN = "The loss or the reward has the wrong sign, or the policy takes the lowest value."
    NOT_SYNCED = (
        "The target network is never synced, so later rewards never reach earlier states. Copy the "
        "weights from the trained network to the target every few hundred steps."
    )
    NO_BOOTSTRAP = (
        "The next state's value is missing from the target: the end mask is inverted or always "
        "set, or the loop never moves on with `obs = next_obs`."
    )
    END_BOOTSTRAPS = (
        "A true end bootstraps: its target adds the next state's value, and must be the reward "
        "alone. See that what the loop stores at an end is what the mask tests. A mask of "
        "`next_state is None` needs a loop that stores None there."
    )
    GAMMA_IGNORED = (
        "gamma is ignored. Multiply the next state's value by the `gamma` that is passed in, and "
        "not by a constant."
    )
    LIMIT_AS_END = (
        "A time limit is taken for a true end. Reset on either, but stop the bootstrap only on "
        '`terminated`; in an old loop, on `done and not info.get("TimeLimit.truncated")`.'
    )
    LAST_OBS_LOST = (
        "At a time limit, the stored next state is the new episode's first. Store the observation "
        "that step() returned, before the reset."
    )

    INTERFACE = "The environment breaks the interface, as the message above says."
    OUT_OF_BOUNDS = (
        "An observation leaves its space. Widen the observation_space, or clip the observation."
    )
    UNSEEDED = (
        "The environment draws from a generator that its seed does not reach. Call "
        "`super().reset(seed=seed)`, and draw only from `self.np_random`."
    )
    STATE_SURVIVES = "reset() leaves something of the last episode in place. Set all state there."
    LIMIT_TERMINATES = (
        "A time limit is reported as a true end. Return it as `truncated`, or with four values "
        'set `info["TimeLimit.truncated"]`. If the deadline is part of the task, put the time '
        "left into the observation."
    )
