"""The settings of the multi-agent algorithms."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from parl_agents.errors import UserError
from parl_agents.settings.schema import (
    SOLO_SETTINGS,
    OptimizerName,
    ReplayConfig,
    RMSpropDecay,
    RMSpropEps,
    Widths,
    about,
    count,
    positive,
    refuse_idle_optimizer,
    share,
    widths,
)

_MAX_EPISODES = 200_000  # A checkpoint lists each episode of the buffer in its header.
TargetWinRate = Annotated[float, share("solved from this share of battles won")]
TeamReward = Annotated[Literal["sum", "mean"], about("sum or mean, of the agents' own rewards")]
ObsLastAction = Annotated[bool, about("an agent sees its own last action")]
ObsAgentId = Annotated[bool, about("an agent sees its own number")]


class TeamConfig(ReplayConfig, frozen=True, kw_only=True):
    """What IQL, VDN, QMIX, QTRAN and COMA share."""

    FAMILY: ClassVar = "teams"
    WITHOUT: ClassVar = SOLO_SETTINGS
    GOALS: ClassVar = ("target_return", "target_win_rate")
    SHAPING: ClassVar = ("obs_last_action", "obs_agent_id", "normalize_observations", "recurrent")
    RESUMABLE: ClassVar = (*ReplayConfig.RESUMABLE, "target_win_rate", "eval_greedy")
    activation: ClassVar = "relu"  # No setting here, but IPPO's `init` compares its own with it.

    env: str = "battle/3m"
    steps: int = 1_000_000
    num_envs: int = 16
    eval_every_steps: int = 10_000
    eval_episodes: int = 200
    check_episodes: int = 32
    log_every_steps: int = 5_000
    checkpoint_every_steps: int = 1_000_000
    hidden: tuple[int, ...] = (64,)
    epsilon_decay_steps: int = 50_000

    target_win_rate: TargetWinRate | None = None
    team_reward: TeamReward = "sum"
    reward_scale: Annotated[float, positive("learn from the rewards times this")] = 1.0
    recurrent: Annotated[bool, about("a GRU after the hidden layers")] = True
    obs_last_action: ObsLastAction = True
    obs_agent_id: ObsAgentId = True

    td_lambda: Annotated[float, share("from one-step targets at 0 to whole returns at 1")] = 0.6
    optimizer: OptimizerName = "adam"
    rmsprop_decay: RMSpropDecay = 0.99
    rmsprop_eps: RMSpropEps = 1e-5
    batch_size: Annotated[int, count("episodes in an update", most=2**16)] = 32
    buffer_size: Annotated[int, count("episodes that replay holds", most=_MAX_EPISODES)] = 2000
    updates_per_episode: Annotated[
        float, about("updates for each episode played", gt=0, le=10_000)
    ] = 0.25

    def check(self) -> None:
        super().check()
        if self.buffer_size < self.num_envs:
            raise UserError(
                f"buffer_size ({self.buffer_size}) is below num_envs ({self.num_envs}), so some "
                "episodes would be dropped unseen. Raise buffer_size."
            )
        if not self.hidden:
            raise UserError("hidden needs at least one width, such as 64.")
        refuse_idle_optimizer(self)


class TeamQConfig(TeamConfig, frozen=True, kw_only=True):
    """What the four Q-learners share."""

    TARGET_SYNCS: ClassVar = ("target_sync_episodes", "target_tau")

    best_share: Annotated[float, share("share of a batch from episodes above the mean return")] = (
        0.0
    )
    double: Annotated[bool, about("the model picks the next action, the target values it")] = True
    target_sync_episodes: Annotated[int, count("episodes between copies to the target")] | None = (
        200
    )
    target_tau: (
        Annotated[float, about("or the share it moves after each update", gt=0, le=1)] | None
    ) = None


class IQLConfig(TeamQConfig, frozen=True, kw_only=True):
    algorithm: str = "iql"


class VDNConfig(TeamQConfig, frozen=True, kw_only=True):
    algorithm: str = "vdn"


class MixerConfig(TeamQConfig, frozen=True, kw_only=True):
    mixer: Annotated[str, about("your own mixer, as FILE.py:Class")] | None = None


class QMIXConfig(MixerConfig, frozen=True, kw_only=True):
    algorithm: str = "qmix"
    mixing_size: Annotated[int, count("width of the mixing layer", most=65_536)] = 32
    hypernet_hidden: Annotated[Widths, widths("hidden widths of the hypernetworks")] = (64,)


class QTRANConfig(MixerConfig, frozen=True, kw_only=True):
    algorithm: str = "qtran"
    joint_hidden: Annotated[Widths, widths("hidden widths of the joint and state values")] = (
        64,
        64,
    )
    joint_input: Annotated[
        Literal["summed", "actions"], about("summed memories and actions, or only the actions")
    ] = "summed"
    opt_weight: Annotated[float, about("weight of the greedy action's loss", ge=0, le=1e6)] = 1.0
    nopt_weight: Annotated[float, about("weight of the other actions' loss", ge=0, le=1e6)] = 0.1


class COMAConfig(TeamConfig, frozen=True, kw_only=True):
    algorithm: str = "coma"
    num_envs: int = 8
    batch_size: int = 8
    buffer_size: int = 8
    updates_per_episode: float = 1 / 8
    td_lambda: float = 0.8
    epsilon_start: float = 0.5
    epsilon_end: float = 0.01
    epsilon_decay_steps: int = 100_000

    critic_hidden: Annotated[Widths, widths("hidden widths of the critic")] = (128, 128)
    critic_lr: Annotated[float, positive("the critic's learning rate")] = 5e-4
    target_sync_updates: Annotated[int, count("critic steps between copies to its target")] = 200
    mask_before_softmax: Annotated[bool, about("illegal actions stay out of the softmax")] = True
    eval_greedy: Annotated[bool, about("evaluate the likeliest action, not a drawn one")] = True

    @classmethod
    def implied(cls, values: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
        """COMA learns on its policy, so by default each episode is in one update."""
        given, copies = cls(**values), cls(**values).num_envs
        if "batch_size" in chosen:
            episodes = given.batch_size
            copies = max(n for n in range(1, copies + 1) if episodes % n == 0)
        else:
            episodes = math.ceil(given.batch_size / copies) * copies
        once = {"batch_size": episodes, "buffer_size": episodes, "num_envs": copies}
        rate = {"updates_per_episode": 1 / episodes}
        return {name: value for name, value in (once | rate).items() if name not in chosen}
