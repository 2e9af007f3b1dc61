"""PyMARL's keys with their types and defaults, and the keys that can have only one value here."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

Count = Annotated[int, Meta(ge=1, le=10**15)]
Step = Annotated[int, Meta(ge=0, le=10**15)]
Width = Annotated[int, Meta(ge=1, le=65_536)]
Share = Annotated[float, Meta(ge=0, le=1)]
Positive = Annotated[float, Meta(gt=0, le=1e15)]
Weight = Annotated[float, Meta(ge=0, le=1e6)]


class Defaults(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that every run has."""

    runner: Literal["episode", "parallel"] = "episode"
    batch_size_run: Count = 1
    mac: str = "basic_mac"
    agent: str = "rnn"
    env: str = "sc2"
    env_args: dict[str, Any] = {}
    seed: Step = 0  # Drawn, unless it is given.
    t_max: Count = 10_000
    test_nepisode: Count = 20
    test_interval: Count = 2000
    test_greedy: bool = True
    log_interval: Count = 2000
    runner_log_interval: Count = 2000
    learner_log_interval: Count = 2000
    use_cuda: bool = True
    buffer_cpu_only: bool = True
    use_tensorboard: bool = False
    save_model: bool = False
    save_model_interval: Count = 2_000_000
    checkpoint_path: str | None = ""
    load_step: Step = 0
    evaluate: bool = False
    save_replay: bool = False
    local_results_path: str = "results"
    gamma: Share = 0.99
    batch_size: Count = 32
    buffer_size: Count = 32
    lr: Positive = 5e-4
    critic_lr: Positive = 5e-4
    optim_alpha: Annotated[float, Meta(ge=0, lt=1)] = 0.99
    optim_eps: Positive = 1e-5
    grad_norm_clip: Positive | None = 10
    rnn_hidden_dim: Width = 64
    obs_last_action: bool = True
    obs_agent_id: bool = True
    repeat_id: Any = 1
    label: Any = "default_label"


class Keys(Defaults, frozen=True, kw_only=True):
    """With the algorithms' keys, and what holds where a file leaves one out."""

    name: str = ""
    learner: str = ""
    mixer: str | None = None
    action_selector: str | None = None
    agent_output_type: str | None = None
    epsilon_start: Share = 1.0
    epsilon_finish: Share = 0.05
    epsilon_anneal_time: Step = 50_000
    target_update_interval: Count = 200
    double_q: bool = True
    td_lambda: Share = 0.0
    mixing_embed_dim: Width = 32
    hypernet_layers: Annotated[int, Meta(ge=1, le=2)] = 1
    hypernet_embed: Width = 64
    qtran_arch: Literal["qtran_paper", "coma_critic"] = "qtran_paper"
    network_size: Literal["small", "big"] = "small"
    opt_loss: Weight = 1
    nopt_min_loss: Weight = 0.1
    mask_before_softmax: bool = True
    # From pymarl2 and EPyMARL.
    optimizer: Literal["rmsprop", "adam"] = "rmsprop"
    use_rnn: bool = True
    target_update_interval_or_tau: Positive | None = None
    reward_scalarisation: Literal["sum", "mean"] = "sum"
    # IPPO's and MAPPO's, under EPyMARL's names where it has them.
    critic_type: str = "coma_critic"
    common_reward: bool = True
    standardise_rewards: bool = False
    entropy_coef: Weight = 0
    epochs: Count = 4
    eps_clip: Positive = 0.2
    gae_lambda: Share = 0.95
    minibatch_size: Count = 512

    @property
    def only_tests(self) -> bool:
        return self.evaluate or self.save_replay


SPELLINGS = {"hidden_dim": "rnn_hidden_dim", "save_replay_prefix": "replay_prefix"}

PPO_CRITICS = {"ac_critic": "ippo", "cv_critic": "mappo"}
PPO_KEYS = ("critic_type", "common_reward", "standardise_rewards", "entropy_coef")  # Else fixed.

# By the reason why no other value works.
_FIXED: dict[str, dict[str, Any]] = {
    "PyMARL itself never reads it": {
        "critic_q_fn": "coma",
        "critic_baseline_fn": "coma",
        "critic_train_mode": "seq",
        "critic_train_reps": 1,
        "hypergroup": None,
    },
    "targets are TD(lambda), which td_lambda or, in PPO, gae_lambda sets": {
        "q_nstep": 0,
        "q_lambda": False,
        "add_value_last_step": True,
    },
    "the replay buffer always stays in host memory": {"buffer_cpu_only": True},
    "episodes are replayed uniformly": {
        "use_per": False,
        "per_alpha": 0.6,
        "per_beta": 0.4,
        "return_priority": False,
    },
    "the built-in networks are PyMARL's (name your own in agent or mixer, as FILE.py:Class)": {
        "use_layer_norm": False,
        "use_orthogonal": False,
        "gain": 0.01,
        "qmix_pos_func": "abs",
        "obs_individual_obs": False,
        "critic_type": "coma_critic",
    },
    "the losses are PyMARL's (name your own in learner, as FILE.py:Class)": {
        "weight_decay": 0,
        "entropy": 0,
        "entropy_coef": 0,
    },
    "rewards and returns are learned as they come": {
        "standardise_rewards": False,
        "standardise_returns": False,
    },
    "these algorithms learn one reward for the team": {"common_reward": True},
    "tests do not explore": {"evaluation_epsilon": 0},
    "no window opens (save_replay records battles)": {"render": False},
    "there is one training loop": {"run": "default"},
    "statistics go to info.json and, with use_tensorboard, to TensorBoard": {
        "use_wandb": False,
        "wandb_team": None,
        "wandb_project": None,
        "wandb_mode": "offline",
        "wandb_save_model": False,
    },
}
FIXED = {key: (value, why) for why, keys in _FIXED.items() for key, value in keys.items()}
