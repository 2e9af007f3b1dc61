"""The settings of A2C, A3C and PPO, and of IPPO and MAPPO."""

from typing import Annotated, Any, ClassVar, Literal

from parl_agents.errors import UserError
from parl_agents.settings.schema import (
    SOLO_SETTINGS,
    OptimizerName,
    RMSpropDecay,
    RMSpropEps,
    RunConfig,
    Widths,
    about,
    count,
    positive,
    refuse_idle_optimizer,
    share,
    widths,
)
from parl_agents.settings.team_schema import (
    ObsAgentId,
    ObsLastAction,
    TargetWinRate,
    TeamConfig,
    TeamReward,
)


def weight(description: str) -> Any:
    return about(description, ge=0, le=1e6)


class PolicyConfig(RunConfig, frozen=True, kw_only=True):
    """What all actor-critics share."""

    FAMILY: ClassVar = "policy"
    NEEDS: ClassVar = RunConfig.NEEDS | {"sequence_length": "recurrent"}
    SHAPING: ClassVar[tuple[str, ...]] = (
        "activation", "normalize_observations", "normalize_rewards", "frame_stack",
    )  # fmt: skip

    steps: int = 500_000
    num_envs: int = 8
    synchronous: bool = True
    normalize_observations: bool = True
    hidden: tuple[int, ...] = (64, 64)
    adam_eps: float = 1e-5
    max_grad_norm: Annotated[float, positive("clip the gradient's norm here")] | None = 0.5

    rollout_steps: Annotated[int, count("steps of each copy between updates", most=10**6)] = 16
    gae_lambda: Annotated[float, share("from one-step advantages at 0 to n-step ones at 1")] = 0.95
    value_weight: Annotated[float, weight("weight of the value's loss")] = 0.5
    entropy_weight: Annotated[float, weight("weight of the entropy's bonus")] = 0.01
    entropy_weight_end: Annotated[float, weight("let it move linearly to this")] | None = None
    decay_steps: Annotated[int, count("steps in which it, and PPO's clip, do")] = 100_000
    normalize_rewards: Annotated[bool, about("scale rewards so that returns are near 1")] = True
    normalize_advantages: Annotated[bool, about("standardise each rollout's advantages")] = False
    activation: Annotated[Literal["tanh", "relu"], about("tanh or relu")] = "tanh"
    initial_std: Annotated[
        float, positive("first spread of continuous actions, where their bounds are ±1")
    ] = 1.0
    recurrent: Annotated[bool, about("make the first hidden layer a GRU")] = False
    sequence_length: Annotated[int, count("steps that a gradient goes back", most=256)] = 16
    optimizer: OptimizerName = "adam"
    rmsprop_decay: RMSpropDecay = 0.99
    rmsprop_eps: RMSpropEps = 1e-5

    def check(self) -> None:
        super().check()
        refuse_idle_optimizer(self)
        if self.recurrent and not self.hidden:
            raise UserError("recurrent needs at least one width in hidden, such as 64.")
        ends = (self.entropy_weight_end, getattr(self, "clip_end", None))
        if ends == (None, None) and self.decay_steps != type(self)().decay_steps:
            raise UserError(
                "decay_steps does nothing without entropy_weight_end or clip_end. The rate has "
                "lr_decay_steps."
            )


class A2CConfig(PolicyConfig, frozen=True, kw_only=True):
    algorithm: str = "a2c"
    lr: float = 2e-3


class A3CConfig(PolicyConfig, frozen=True, kw_only=True):
    WITHOUT: ClassVar = ("synchronous",)
    RESUMABLE: ClassVar = (*RunConfig.RESUMABLE, "actor_processes")
    NEEDS: ClassVar = PolicyConfig.NEEDS | {"actor_processes": "actors"}

    algorithm: str = "a3c"
    actors: Annotated[int, count("workers, each with num_envs copies", 0, 10**4)] = 8
    num_envs: int = 1
    synchronous: bool = False
    lr: float = 5e-4

    actor_processes: (
        Annotated[int, count("processes that host them; unset suits the machine", most=10**4)]
        | None
    ) = None
    max_staleness: (
        Annotated[int, count("drop a gradient this many updates old; unset is 20 a worker", 0)]
        | None
    ) = None

    @property
    def staleness_limit(self) -> int:
        workers = self.sessions or self.actors
        return 20 * workers if self.max_staleness is None else self.max_staleness

    def check(self) -> None:
        super().check()
        if not self.actors and not self.sessions:
            raise UserError("A3C needs workers: set actors. Its form without them is a2c.")
        if (self.actor_processes or 0) > self.actors:
            raise UserError(f"actor_processes is above actors ({self.actors}). Lower it.")


class PPOConfig(PolicyConfig, frozen=True, kw_only=True):
    algorithm: str = "ppo"
    rollout_steps: int = 128
    entropy_weight: float = 0.0
    normalize_advantages: bool = True

    epochs: Annotated[int, count("passes over each rollout", most=10**4)] = 10
    batch_size: Annotated[int, count("steps in an update", most=2**20)] = 256
    clip: Annotated[float, positive("how far a probability's ratio may leave 1")] = 0.2
    clip_end: Annotated[float, weight("let it move linearly to this")] | None = None
    max_kl: Annotated[float, positive("end a rollout's updates at this divergence")] | None = None


class IPPOConfig(PPOConfig, frozen=True, kw_only=True):
    FAMILY: ClassVar = "teams"
    WITHOUT: ClassVar = (*SOLO_SETTINGS, "rollout_steps", "initial_std")
    GOALS: ClassVar = TeamConfig.GOALS
    SHAPING: ClassVar = (*TeamConfig.SHAPING, "activation")
    RESUMABLE: ClassVar = TeamConfig.RESUMABLE

    algorithm: str = "ippo"
    env: str = "battle/3m"
    steps: int = 1_000_000
    num_envs: Annotated[int, count("episodes played at once, between updates", most=4096)] = 32
    eval_every_steps: int = 10_000
    eval_episodes: int = 200
    check_episodes: int = 32
    log_every_steps: int = 5_000
    checkpoint_every_steps: int = 1_000_000
    entropy_weight: float = 0.01
    epochs: int = 5
    batch_size: Annotated[int, count("steps of single agents in an update", most=2**20)] = 512

    target_win_rate: TargetWinRate | None = None
    team_reward: TeamReward = "sum"
    common_reward: Annotated[bool, about("all learn the team's reward, and not each its own")] = (
        True
    )
    obs_last_action: ObsLastAction = False
    obs_agent_id: ObsAgentId = True
    eval_greedy: Annotated[bool, about("evaluate the likeliest action, not a drawn one")] = True


class MAPPOConfig(IPPOConfig, frozen=True, kw_only=True):
    algorithm: str = "mappo"
    mixer: Annotated[str, about("your own critic, as FILE.py:Class")] | None = None
    critic_hidden: Annotated[Widths, widths("hidden widths of the critic")] = (64, 64)


AnyTeamConfig = TeamConfig | IPPOConfig
