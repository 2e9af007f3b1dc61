"""Every setting, with its type, range, default and meaning. Flags and the reference follow this."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import Meta

from parl_agents.devices import DEVICE_FORMS, DEVICE_PATTERN
from parl_agents.errors import UserError

_LARGE = 10**15


def about(description: str, **limits: Any) -> Meta:
    return Meta(description=description, **limits)


def count(description: str, least: int = 1, most: int = _LARGE) -> Meta:
    return about(description, ge=least, le=most)


def share(description: str) -> Meta:
    return about(description, ge=0, le=1)


def positive(description: str) -> Meta:
    return about(description, gt=0, le=_LARGE)


def seconds(description: str) -> Meta:
    return about(description, gt=0, le=10**6)


def widths(description: str) -> Meta:
    return about(description, max_length=64)


Widths = tuple[Annotated[int, Meta(ge=1, le=65_536)], ...]
OptimizerName = Annotated[Literal["adam", "rmsprop"], about("adam or rmsprop")]
RMSpropDecay = Annotated[float, about("RMSprop's decay", ge=0, lt=1)]
RMSpropEps = Annotated[float, positive("RMSprop's epsilon")]
_LIVE_SETTINGS = (
    "clock", "tick_seconds", "deadline_seconds", "default_action", "decision_delay_seconds",
    "decision_jitter_seconds", "session_timeout_seconds",
)  # fmt: skip
SOLO_SETTINGS = (
    *_LIVE_SETTINGS,
    "frame_stack",
    "clip_rewards",
    "eval_max_steps",
    "prices",
    "prices_checksum",
    "sessions",
)  # Teams lack these.


class RunConfig(msgspec.Struct, frozen=True, kw_only=True):
    """What every algorithm shares. A subclass that only changes a default gives its bare type."""

    FAMILY: ClassVar[str]  # Its module in parl_agents.families, and its file of presets.
    WITHOUT: ClassVar[tuple[str, ...]] = ()  # Inherited fields that are not among its settings.
    # A setting on the left has an effect only if the one on the right is on.
    NEEDS: ClassVar[dict[str, str]] = {
        "lr_decay_steps": "lr_end",
        **dict.fromkeys(("cluster", "synchronous", "actor_timeout_seconds"), "actors"),
        **dict.fromkeys(_LIVE_SETTINGS, "sessions"),
    }
    TARGET_SYNCS: ClassVar[tuple[str, ...]] = ()  # Choosing one of them turns the others off.
    GOALS: ClassVar[tuple[str, ...]] = ()  # Likewise.
    SHAPING: ClassVar[tuple[str, ...]] = ()  # Weights fit only a run that agrees on these.
    # These do not alter what is learned, so a resumed run may change them.
    RESUMABLE: ClassVar[tuple[str, ...]] = (
        "steps", "device", "compile", "eval_every_steps", "eval_episodes", "eval_max_steps",
        "stop_when_solved", "target_return", "stop_on_last_episodes", "log_every_steps",
        "checkpoint_every_steps", "checkpoint_every_seconds", "check_episodes", "quiet", "prices",
        "cluster", "actor_timeout_seconds", "session_timeout_seconds", "visualdl",
    )  # fmt: skip

    algorithm: Annotated[str, about("a built-in one, or your subclass as FILE.py:Class")] = "dqn"
    env: Annotated[str, about("a name, module:id or FILE.py:Class")] = "CartPole-v1"
    env_kwargs: Annotated[dict[str, Any], about("arguments of the environment, as {a: 1}")] = {}
    model: Annotated[str, about("your own Model, as FILE.py:Class")] | None = None
    init: Annotated[str, about("a run whose weights this one starts from")] | None = None
    seed: Annotated[int, count("the source of all randomness", 0, 2**63 - 1)] = 0
    steps: Annotated[int, count("the total of environment steps, over all copies")] = 200_000
    num_envs: Annotated[int, count("copies of the environment", most=4096)] = 1
    device: Annotated[str, about(DEVICE_FORMS, pattern=DEVICE_PATTERN)] = "auto"
    compile: Annotated[bool, about("run on ONNX Runtime where possible")] = True

    actors: Annotated[int, count("processes that collect, each with num_envs copies", 0, 10**4)] = 0
    cluster: (
        Annotated[str, about("HOST:PORT of an xparl master, for the actors", pattern=r"^\S+:\d+$")]
        | None
    ) = None
    synchronous: Annotated[bool, about("take the actors in turn, so that a run repeats")] = False
    actor_timeout_seconds: Annotated[
        float, about("replace an actor that is silent this long", gt=0, le=10**6)
    ] = 120.0

    max_episode_steps: Annotated[int, count("cut episodes after this many steps")] | None = None
    normalize_observations: Annotated[bool, about("standardise Box observations")] = False
    frame_stack: Annotated[int, count("newest observations that the model sees", most=256)] = 1
    clip_rewards: Annotated[bool, about("learn from rewards clipped to [-1, 1]")] = False
    eval_max_steps: Annotated[
        int, count("cut evaluation episodes here if the environment has no limit of its own")
    ] = 10_000

    prices: Annotated[str, about("a CSV file of prices, for the environment `trading`")] | None = (
        None
    )
    prices_checksum: Annotated[str, about("of that file; a run records it itself")] | None = None

    sessions: Annotated[int, count("live sessions that run at once; 0 is none", 0, 10**4)] = 0
    clock: Annotated[Literal["wall", "virtual"], about("wall or virtual")] = "wall"
    tick_seconds: Annotated[float, seconds("time between an episode's observations")] | None = None
    deadline_seconds: Annotated[float, seconds("time for a decision; unset is a tick")] | None = (
        None
    )
    default_action: (
        Annotated[tuple[float, ...], about("what is done when a deadline is missed")] | None
    ) = None
    decision_delay_seconds: Annotated[
        float, about("make each decision this late", ge=0, le=1e6)
    ] = 0.0
    decision_jitter_seconds: Annotated[
        float, about("and later by a random time with this mean", ge=0, le=1e6)
    ] = 0.0
    session_timeout_seconds: Annotated[
        float, seconds("cut an episode that is silent this long")
    ] = 120.0

    eval_every_steps: Annotated[int, count("steps between greedy progress checks")] = 5_000
    check_episodes: Annotated[int, count("episodes that a check starts with", most=10**6)] = 10
    eval_episodes: Annotated[
        int, count("episodes of the final evaluation; 0 turns evaluation off", 0, 10**6)
    ] = 100
    stop_when_solved: Annotated[bool, about("stop once target_return is reached")] = True
    target_return: (
        Annotated[
            float, about("solved from here; unset takes the environment's", ge=-_LARGE, le=_LARGE)
        ]
        | None
    ) = None
    stop_on_last_episodes: (
        Annotated[int, count("stop on the mean of this many training returns instead", most=10**5)]
        | None
    ) = None
    log_every_steps: Annotated[int, count("steps between rows of metrics.csv")] = 1_000
    checkpoint_every_steps: Annotated[int, count("steps between checkpoints")] = 50_000
    checkpoint_every_seconds: Annotated[float, positive("also save after this long")] = 300.0
    visualdl: Annotated[bool, about("also log the metrics for VisualDL")] = False
    quiet: Annotated[bool, about("show no progress")] = False

    hidden: Annotated[Widths, widths("widths of the hidden layers")] = (128, 128)
    gamma: Annotated[float, share("the discount")] = 0.99
    lr: Annotated[float, positive("the learning rate")] = 1e-3
    lr_end: Annotated[float, positive("let the rate fall linearly to this")] | None = None
    lr_decay_steps: Annotated[int, count("steps in which it does")] = 100_000
    adam_eps: Annotated[float, positive("Adam's epsilon")] = 1e-8
    max_grad_norm: Annotated[float, positive("clip the gradient's norm here")] | None = 10.0

    @property
    def streams(self) -> int:
        """The environments that the run learns from."""
        return self.sessions or self.num_envs * max(1, self.actors)

    @classmethod
    def implied(cls, values: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """What follows from the user's choices, for settings that they did not choose."""
        given, usual, implied = cls(**values), cls(), dict[str, Any]()
        is_timed = any(getattr(given, name) != getattr(usual, name) for name in _LIVE_SETTINGS)
        asks_for_copies = chosen.get("actors") or chosen.get("num_envs", 1) > 1
        if "sessions" not in chosen and (is_timed or given.sessions or "clock" in chosen):
            implied["sessions"] = 0 if asks_for_copies else max(1, given.sessions)
        if implied.get("sessions", given.sessions):
            implied |= {"actors": 0, "num_envs": 1}
            if given.clock == "wall":  # No real episode is spent on evaluation unless asked.
                implied["eval_episodes"] = 0
        return {name: value for name, value in implied.items() if name not in chosen}

    def check(self) -> None:
        """Refuse settings that are each in range but do not go together."""
        if self.prices and self.env != "trading":
            raise UserError(f"prices does nothing in {self.env}. Set env to trading, or drop it.")
        if self.sessions and (self.actors or self.num_envs > 1):
            raise UserError("Sessions take the place of actors and num_envs. Set only sessions.")


def refuse_idle_optimizer(config: Any) -> None:
    usual = type(config)()
    for name in ("adam_eps", "rmsprop_decay", "rmsprop_eps"):
        if not name.startswith(config.optimizer) and getattr(config, name) != getattr(usual, name):
            raise UserError(f"{name} does nothing with the optimizer {config.optimizer}. Drop it.")


class ReplayConfig(RunConfig, frozen=True, kw_only=True):
    """What algorithms share that explore by epsilon and learn from a buffer."""

    batch_size: Annotated[int, count("steps, or sequences, in an update", most=2**20)] = 64
    buffer_size: Annotated[int, count("observations that replay holds")] = 100_000
    epsilon_start: Annotated[float, share("the first share of random actions")] = 1.0
    epsilon_end: Annotated[float, share("the last share")] = 0.05
    epsilon_decay_steps: Annotated[int, count("steps from the one to the other", 0)] = 20_000

    def check(self) -> None:
        super().check()
        if self.buffer_size < self.batch_size:
            raise UserError(
                f"buffer_size ({self.buffer_size}) is below batch_size ({self.batch_size}). "
                "Raise buffer_size."
            )
        syncs = self.TARGET_SYNCS
        if syncs and not any(getattr(self, name) for name in syncs):
            raise UserError(f"The target network would never move. Set one of {', '.join(syncs)}.")


class DQNConfig(ReplayConfig, frozen=True, kw_only=True):
    """DQN and its family."""

    FAMILY: ClassVar = "dqn"
    TARGET_SYNCS: ClassVar = ("target_sync_steps", "target_sync_episodes", "target_tau")
    NEEDS: ClassVar = RunConfig.NEEDS | {
        "priority_alpha": "prioritized",
        "priority_beta": "prioritized",
        "priority_beta_steps": "prioritized",
        "sequence_length": "recurrent",
        "burn_in": "recurrent",
        "actor_steps": "actors",
        "epsilon_spread": "actors",
    }

    double: Annotated[bool, about("the model picks the next action, the target values it")] = True
    dueling: Annotated[bool, about("separate state value and advantages")] = True
    noisy: Annotated[bool, about("explore with learned noise in the weights")] = False
    quantiles: Annotated[int, count("learn this many quantiles; 0 is off", 0, 1024)] = 0
    recurrent: Annotated[bool, about("add a GRU and learn from sequences")] = False
    sequence_length: Annotated[int, count("steps learned from each sequence", most=10_000)] = 16
    burn_in: Annotated[int, count("steps that warm the stored state up first", 0, 10_000)] = 4

    n_step: Annotated[int, count("rewards summed before bootstrapping", most=1000)] = 3
    td_loss: Annotated[Literal["huber", "squared"], about("huber or squared")] = "huber"
    learning_starts: Annotated[int, count("steps before the first update", 0)] = 1_000
    train_every_steps: Annotated[int, count("steps between rounds of updates")] = 16
    actor_steps: Annotated[int, count("steps of each copy in an actor's message", most=10**6)] = 16
    updates_per_train: Annotated[int, count("updates in each round", most=10**6)] = 4

    target_sync_steps: Annotated[int, count("steps between copies to the target")] | None = 250
    target_sync_episodes: Annotated[int, count("or episodes between copies")] | None = None
    target_tau: (
        Annotated[float, about("or the share it moves after each update", gt=0, le=1)] | None
    ) = None

    epsilon_hold_steps: Annotated[int, count("mean steps for which a random action is held")] = 1
    epsilon_spread: Annotated[
        float, about("the last actor's epsilon is raised to 1 plus this", ge=0, le=100)
    ] = 0.0
    epsilon_schedule: Annotated[
        Literal["linear", "exponential"], about("linear or exponential")
    ] = "linear"

    prioritized: Annotated[bool, about("replay steps with large errors more often")] = False
    priority_alpha: Annotated[float, share("how much priorities count")] = 0.5
    priority_beta: Annotated[float, share("how far their bias is corrected at first")] = 0.4
    priority_beta_steps: Annotated[int, count("steps until it is corrected fully")] = 200_000

    @classmethod
    def implied(cls, values: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        noise = {"epsilon_start": 0.0, "epsilon_end": 0.0, "epsilon_schedule": "linear"}
        implied = noise if values.get("noisy") and not chosen.keys() & noise.keys() else {}
        if values.get("quantiles") and "td_loss" not in chosen:
            implied["td_loss"] = "huber"
        return super().implied(values, chosen) | implied

    def check(self) -> None:
        super().check()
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
