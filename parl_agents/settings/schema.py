"""Every setting, with its type, range, default and meaning. Flags and the reference follow this."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from parl_agents.errors import UserError

_LARGE = 10**15


def _about(description: str, **limits: Any) -> Meta:
    return Meta(description=description, **limits)


def _count(description: str, least: int = 1, most: int = _LARGE) -> Meta:
    return _about(description, ge=least, le=most)


def _share(description: str) -> Meta:
    return _about(description, ge=0, le=1)


def _positive(description: str) -> Meta:
    return _about(description, gt=0, le=_LARGE)


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What every algorithm shares."""

    # These do not alter what is learned, so a resumed run may change them.
    RESUMABLE: ClassVar = (
        "steps", "device", "compile", "eval_every_steps", "eval_episodes", "eval_max_steps",
        "stop_when_solved", "target_return", "stop_on_last_episodes", "log_every_steps",
        "checkpoint_every_steps", "checkpoint_every_seconds", "quiet",
    )  # fmt: skip

    algorithm: Annotated[str, _about("dqn, or your subclass as FILE.py:Class")] = "dqn"
    env: Annotated[str, _about("a Gymnasium id, module:id or FILE.py:Class")] = "CartPole-v1"
    env_kwargs: Annotated[dict[str, Any], _about("arguments of the environment, as {a: 1}")] = {}
    model: Annotated[str, _about("your own Model, as FILE.py:Class")] | None = None
    init: Annotated[str, _about("a run whose weights this one starts from")] | None = None
    seed: Annotated[int, _count("the source of all randomness", 0, 2**63 - 1)] = 0
    steps: Annotated[int, _count("the total of environment steps, over all copies")] = 200_000
    num_envs: Annotated[int, _count("copies of the environment", most=4096)] = 1
    device: Annotated[
        str, _about("auto, cpu, gpu or gpu:N", pattern=r"^(auto|cpu|gpu(:\d+)?)$")
    ] = "auto"
    compile: Annotated[bool, _about("run on ONNX Runtime where possible")] = True

    max_episode_steps: Annotated[int, _count("cut episodes after this many steps")] | None = None
    frame_stack: Annotated[int, _count("newest observations that the model sees", most=256)] = 1
    normalize_observations: Annotated[bool, _about("standardise Box observations")] = False
    clip_rewards: Annotated[bool, _about("learn from rewards clipped to [-1, 1]")] = False

    eval_every_steps: Annotated[int, _count("steps between greedy progress checks")] = 5_000
    eval_episodes: Annotated[
        int, _count("episodes of the final evaluation; 0 turns evaluation off", 0, 10**6)
    ] = 100
    eval_max_steps: Annotated[
        int, _count("cut evaluation episodes here if the environment has no limit of its own")
    ] = 10_000
    stop_when_solved: Annotated[bool, _about("stop once target_return is reached")] = True
    target_return: (
        Annotated[
            float, _about("solved from here; unset takes the environment's", ge=-_LARGE, le=_LARGE)
        ]
        | None
    ) = None
    stop_on_last_episodes: (
        Annotated[int, _count("stop on the mean of this many training returns instead", most=10**5)]
        | None
    ) = None
    log_every_steps: Annotated[int, _count("steps between rows of metrics.csv")] = 1_000
    checkpoint_every_steps: Annotated[int, _count("steps between checkpoints")] = 50_000
    checkpoint_every_seconds: Annotated[float, _positive("also save after this long")] = 300.0
    quiet: Annotated[bool, _about("show no progress")] = False

    def check(self) -> None:
        """Refuse settings that are each in range but do not go together."""


class DQNConfig(RunConfig, frozen=True, kw_only=True):
    """DQN and its family."""

    # A setting on the left has an effect only if the one on the right is on.
    NEEDS: ClassVar = {
        "priority_alpha": "prioritized",
        "priority_beta": "prioritized",
        "priority_beta_steps": "prioritized",
        "sequence_length": "recurrent",
        "burn_in": "recurrent",
        "lr_decay_steps": "lr_end",
    }

    hidden: Annotated[
        tuple[Annotated[int, Meta(ge=1, le=65_536)], ...],
        _about("widths of the hidden layers", max_length=64),
    ] = (128, 128)
    double: Annotated[bool, _about("the model picks the next action, the target values it")] = True
    dueling: Annotated[bool, _about("separate state value and advantages")] = True
    noisy: Annotated[bool, _about("explore with learned noise in the weights")] = False
    quantiles: Annotated[int, _count("learn this many quantiles; 0 is off", 0, 1024)] = 0
    recurrent: Annotated[bool, _about("add a GRU and learn from sequences")] = False
    sequence_length: Annotated[int, _count("steps learned from each sequence", most=10_000)] = 16
    burn_in: Annotated[int, _count("steps that warm the stored state up first", 0, 10_000)] = 4

    gamma: Annotated[float, _share("the discount")] = 0.99
    n_step: Annotated[int, _count("rewards summed before bootstrapping", most=1000)] = 3
    td_loss: Annotated[Literal["huber", "squared"], _about("huber or squared")] = "huber"
    lr: Annotated[float, _positive("Adam's learning rate")] = 1e-3
    lr_end: Annotated[float, _positive("let the rate fall linearly to this")] | None = None
    lr_decay_steps: Annotated[int, _count("steps in which it does")] = 100_000
    adam_eps: Annotated[float, _positive("Adam's epsilon")] = 1e-8
    max_grad_norm: Annotated[float, _positive("clip the gradient's norm here")] | None = 10.0
    batch_size: Annotated[int, _count("steps, or sequences, in an update", most=2**20)] = 64
    learning_starts: Annotated[int, _count("steps before the first update", 0)] = 1_000
    train_every_steps: Annotated[int, _count("steps between rounds of updates")] = 16
    updates_per_train: Annotated[int, _count("updates in each round", most=10**6)] = 4

    target_sync_steps: Annotated[int, _count("steps between copies to the target")] | None = 250
    target_sync_episodes: Annotated[int, _count("or episodes between copies")] | None = None
    target_tau: (
        Annotated[float, _about("or the share it moves after each update", gt=0, le=1)] | None
    ) = None

    epsilon_start: Annotated[float, _share("the first share of random actions")] = 1.0
    epsilon_end: Annotated[float, _share("the last share")] = 0.05
    epsilon_decay_steps: Annotated[int, _count("steps from the one to the other", 0)] = 20_000
    epsilon_hold_steps: Annotated[int, _count("mean steps for which a random action is held")] = 1
    epsilon_schedule: Annotated[
        Literal["linear", "exponential"], _about("linear or exponential")
    ] = "linear"

    buffer_size: Annotated[int, _count("observations that replay holds")] = 100_000
    prioritized: Annotated[bool, _about("replay steps with large errors more often")] = False
    priority_alpha: Annotated[float, _share("how much priorities count")] = 0.5
    priority_beta: Annotated[float, _share("how far their bias is corrected at first")] = 0.4
    priority_beta_steps: Annotated[int, _count("steps until it is corrected fully")] = 200_000

    def check(self) -> None:
        if self.buffer_size < self.batch_size:
            raise UserError(
                f"buffer_size ({self.buffer_size}) is below batch_size ({self.batch_size}). "
                "Raise buffer_size."
            )
        if self.recurrent and self.burn_in > self.sequence_length:
            raise UserError(
                f"burn_in ({self.burn_in}) is above sequence_length ({self.sequence_length}), so "
                "some steps would never be learned. Lower burn_in."
            )
        if self.epsilon_schedule == "exponential" and not (self.epsilon_start and self.epsilon_end):
            raise UserError(
                "An exponential epsilon cannot start or end at 0. Use 0.001, or linear."
            )
        if self.quantiles and self.td_loss == "squared":
            raise UserError("Quantiles have a loss of their own. Drop td_loss or quantiles.")
        if not any(getattr(self, name) for name in TARGET_SYNCS):
            raise UserError(
                f"The target network would never move. Set one of {', '.join(TARGET_SYNCS)}."
            )


TARGET_SYNCS = ("target_sync_steps", "target_sync_episodes", "target_tau")
