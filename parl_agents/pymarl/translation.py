"""PyMARL's keys as our parts and settings. Every setting is given, so that no preset counts."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

from parl_agents.errors import UserError, suggestion
from parl_agents.parts import Parts
from parl_agents.pymarl.config import SMAC_ENVS, Config
from parl_agents.pymarl.keys import PPO_CRITICS, Keys
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.settings.values import settings_of
from parl_agents.training.plan import Plan, make_plan, schema_of
from parl_agents.user_code import resolve

_RENAMED = {
    "seed": "seed",
    "steps": "t_max",
    "num_envs": "batch_size_run",
    "eval_every_steps": "test_interval",
    "eval_episodes": "test_nepisode",
    "check_episodes": "test_nepisode",
    "eval_greedy": "test_greedy",
    "log_every_steps": "log_interval",
    "gamma": "gamma",
    "lr": "lr",
    "critic_lr": "critic_lr",
    "optimizer": "optimizer",
    "rmsprop_decay": "optim_alpha",
    "rmsprop_eps": "optim_eps",
    "max_grad_norm": "grad_norm_clip",
    "batch_size": "batch_size",
    "buffer_size": "buffer_size",
    "epsilon_start": "epsilon_start",
    "epsilon_end": "epsilon_finish",
    "epsilon_decay_steps": "epsilon_anneal_time",
    "team_reward": "reward_scalarisation",
    "recurrent": "use_rnn",
    "obs_last_action": "obs_last_action",
    "obs_agent_id": "obs_agent_id",
    "td_lambda": "td_lambda",
    "double": "double_q",
    "mixing_size": "mixing_embed_dim",
    "opt_weight": "opt_loss",
    "nopt_weight": "nopt_min_loss",
    "mask_before_softmax": "mask_before_softmax",
    "target_sync_updates": "target_update_interval",
    "common_reward": "common_reward",
    "normalize_rewards": "standardise_rewards",
    "entropy_weight": "entropy_coef",
    "epochs": "epochs",
    "clip": "eps_clip",
    "gae_lambda": "gae_lambda",
}
# The keys that each setting follows from.
SOURCES = {setting: (key,) for setting, key in _RENAMED.items()} | {
    "env_kwargs": ("env_args",),
    "hidden": ("rnn_hidden_dim",),
    "hypernet_hidden": ("hypernet_layers", "hypernet_embed"),
    "joint_hidden": ("mixing_embed_dim", "network_size"),
    "joint_input": ("qtran_arch",),
    "target_sync_episodes": ("target_update_interval",),
    "target_tau": ("target_update_interval_or_tau",),
}
_CONSTANT = {
    "init": None,
    "model": None,
    "mixer": None,
    "compile": True,
    "quiet": False,
    "visualdl": False,
    "normalize_observations": False,
    "reward_scale": 1.0,
    "best_share": 0.0,
    "cluster": None,
    "actors": 0,
    "synchronous": False,
    "actor_timeout_seconds": 120.0,
    "lr_end": None,
    "stop_when_solved": False,
    "target_return": None,
    "target_win_rate": None,
    "stop_on_last_episodes": None,
    "checkpoint_every_steps": 1_000_000,
    "checkpoint_every_seconds": 300.0,
    "adam_eps": 1e-8,
    "critic_hidden": (128, 128),
    "activation": "relu",
    "value_weight": 0.5,
    "normalize_advantages": True,
    "entropy_weight_end": None,
    "clip_end": None,
    "decay_steps": 100_000,
    "max_kl": None,
    "sequence_length": 16,
}
_OWN = "FILE.py:Class"
_Q_LEARNERS = {None: "iql", "vdn": "vdn", "qmix": "qmix", _OWN: "qmix"}
# By learner, then by mixer.
_ALGORITHMS: dict[str, dict[str | None, str]] = {
    "q_learner": _Q_LEARNERS,
    "nq_learner": _Q_LEARNERS,
    "qtran_learner": {"qtran_base": "qtran", _OWN: "qtran"},
    "coma_learner": {None: "coma"},
    "ppo_learner": {None: "ippo", _OWN: "mappo"},
}


def plan_for(config: Config, cleanup: contextlib.ExitStack) -> Plan:
    parts, settings = translate(config)
    plan = make_plan(parts, None, None, None, None, settings, cleanup)
    # A user's own class need not take the settings that they left as they were.
    chosen = {name for name, keys in SOURCES.items() if config.changed.intersection(keys)}
    return dataclasses.replace(plan, chosen=frozenset(chosen))


def translate(config: Config) -> tuple[Parts, dict[str, Any]]:
    keys = config.keys
    algorithm = _algorithm(keys)
    _refuse_conflicts(keys, algorithm)
    _refuse_idle(config, algorithm)
    env, env_settings = _environment(keys)
    width, usual = keys.rnn_hidden_dim, SCHEMAS[algorithm]()
    settings = _CONSTANT | {setting: getattr(keys, key) for setting, key in _RENAMED.items()}
    settings |= env_settings | _target_sync(keys)
    settings |= {
        "device": "auto" if keys.use_cuda else "cpu",
        "updates_per_episode": 1 / keys.batch_size_run,
        "hidden": (width,) if keys.use_rnn else (width, width),
        "hypernet_hidden": (keys.hypernet_embed,) * (keys.hypernet_layers - 1),
        "joint_hidden": (keys.mixing_embed_dim,) * (2 if keys.network_size == "small" else 3),
        "joint_input": "summed" if keys.qtran_arch == "qtran_paper" else "actions",
    }
    if algorithm in PPO_CRITICS.values():
        settings |= {
            "batch_size": keys.minibatch_size,
            "critic_hidden": (width, width),
            "synchronous": True,
            "adam_eps": usual.adam_eps,
        }
    # Settings that do nothing in this run are accepted only at our own defaults.
    unused = ("rmsprop_decay", "rmsprop_eps") if keys.optimizer == "adam" else ("adam_eps",)
    settings |= {name: getattr(usual, name) for name in (*unused, "lr_decay_steps")}
    parts = Parts(_own(keys.learner) or algorithm, env, _own(keys.agent), _own(keys.mixer))
    return parts, {
        name: value for name, value in settings.items() if name in settings_of(type(usual))
    }


@contextlib.contextmanager
def naming_keys() -> Iterator[None]:
    """Adds PyMARL's keys to a message that names our settings."""
    try:
        yield
    except UserError as error:
        notes = [
            f"{setting} is set by {' and '.join(keys)}"
            for setting, keys in SOURCES.items()
            if keys != (setting,) and _mentions(str(error), setting)
        ]
        if notes:
            error.args = (f"{error}\nHere {', '.join(notes)}.",)
        raise


def _mentions(message: str, setting: str) -> bool:
    """A plain word such as "steps" counts only where it is quoted, listed or asked for."""
    pattern = (
        rf"\b{setting}\b" if "_" in setting else rf"`{setting}`|, {setting},| {setting} to be "
    )
    return bool(re.search(pattern, message))


def _own(name: str | None) -> str | None:
    return name if name and ":" in name else None


def _algorithm(keys: Keys) -> str:
    if not keys.learner:
        raise UserError(
            f"The file of --config names no learner. Add one of {', '.join(_ALGORITHMS)}. To "
            "change only some keys, write: --config=qmix ... with FILE.yaml"
        )
    mixers = _mixers_of_own(keys.learner) if _own(keys.learner) else _ALGORITHMS[keys.learner]
    if (mixer := _OWN if _own(keys.mixer) else keys.mixer) not in mixers:
        raise UserError(
            f"learner={keys.learner} does not go with mixer={keys.mixer}. Set mixer to "
            f"{' or '.join(map(str, mixers))}."
        )
    algorithm, critic = mixers[mixer], PPO_CRITICS.get(keys.critic_type)
    if (algorithm in PPO_CRITICS.values()) != bool(critic):
        fitting = " or ".join(PPO_CRITICS) if not critic else Keys().critic_type
        raise UserError(f"learner={keys.learner} needs critic_type={fitting}.")
    return critic if critic and not _own(keys.learner) and not keys.mixer else algorithm


def _mixers_of_own(learner: str) -> dict[str | None, str]:
    from parl_agents.agents.construct import accepts  # Loads Paddle, as the learner does.

    base = schema_of(learner)().algorithm
    mixers: dict[str | None, str] = {None: base} if base == "mappo" else {}
    mixers |= {
        mixer: base for some in _ALGORITHMS.values() for mixer in some if some[mixer] == base
    }
    if not mixers:
        raise UserError(
            f"{learner} extends {base}. Extend IQL, VDN, QMIX, QTRAN, COMA, IPPO or MAPPO."
        )
    if not accepts(resolve(learner), "optimizer"):
        raise UserError(
            f"{learner} would not learn with the config's optimiser. Add **settings to its "
            "constructor, and pass them on."
        )
    return mixers


def _refuse_conflicts(keys: Keys, algorithm: str) -> None:
    acting = ("multinomial", "pi_logits") if algorithm == "coma" else ("epsilon_greedy", "q")
    if algorithm in PPO_CRITICS.values():
        acting = ("soft_policies", "pi_logits")
    for key, only in zip(("action_selector", "agent_output_type"), acting, strict=True):
        if (value := getattr(keys, key)) not in (None, only):
            raise UserError(f"{algorithm} cannot act with {key}={value}. Set {key}={only}.")
    if keys.runner == "episode" and keys.batch_size_run > 1:
        raise UserError("runner=episode needs batch_size_run=1. Add runner=parallel.")
    for key in ("evaluate", "save_replay", "load_step"):
        if getattr(keys, key) and not keys.checkpoint_path:
            raise UserError(
                f"{key} needs a model to load. Add checkpoint_path=FOLDER, one of those in "
                f"{keys.local_results_path}/models."
            )
    if set(keys.name) & set('/\\:*?"<>|\0') or len(keys.name.encode(errors="replace")) > 200:
        raise UserError(
            f"name={keys.name} cannot start a folder's name. Keep it short, and leave out "
            '/ \\ : * ? " < > |.'
        )


def _refuse_idle(config: Config, algorithm: str) -> None:
    keys, fields = config.keys, settings_of(SCHEMAS[algorithm])
    read = {key for setting in SOURCES.keys() & fields for key in SOURCES[setting]}
    idle = {key: algorithm for some in SOURCES.values() for key in some if key not in read}
    if algorithm in PPO_CRITICS.values():
        idle.pop("buffer_size")  # EPyMARL's files repeat batch_size_run in both.
        idle |= {
            key: f"{algorithm}, which learns each batch_size_run in batches of minibatch_size"
            for key in ("batch_size", "buffer_size")
            if getattr(keys, key) != keys.batch_size_run
        }
    else:
        idle["minibatch_size"] = algorithm
    if keys.optimizer == "adam":
        idle |= dict.fromkeys(("optim_alpha", "optim_eps"), "optimizer=adam")
    if keys.hypernet_layers == 1:
        idle.setdefault("hypernet_embed", "hypernet_layers=1")
    if keys.target_update_interval_or_tau:
        idle["target_update_interval"] = "target_update_interval_or_tau"
    if keys.env in SMAC_ENVS:
        idle["reward_scalarisation"] = "a battle's one reward"
    for key in sorted(config.changed & idle.keys()):
        raise UserError(f"{key}={getattr(keys, key)} does nothing with {idle[key]}. Drop it.")


def _target_sync(keys: Keys) -> dict[str, Any]:
    """EPyMARL's key is a share up to 1, and above that a number of updates."""
    either = keys.target_update_interval_or_tau
    if either and either <= 1:
        return {"target_sync_episodes": None, "target_tau": either}
    episodes = round(either) * keys.batch_size_run if either else keys.target_update_interval
    return {"target_sync_episodes": episodes, "target_tau": None}


def _environment(keys: Keys) -> tuple[str, dict[str, Any]]:
    env, arguments, limit = keys.env, dict(keys.env_args), None
    if arguments.pop("seed", None) not in (None, keys.seed):
        raise UserError("env_args.seed follows from the run's seed. Set seed instead.")
    if env in SMAC_ENVS:
        if not (name := arguments.pop("map_name", None)):
            raise UserError(f"{env} needs a map. Add, for example, env_args.map_name=3m.")
        env = f"{env}/{name}"
    elif env == "gymma":
        env, limit = arguments.pop("key", None), arguments.pop("time_limit", None)
        if not env or not isinstance(env, str):
            raise UserError("gymma needs a key, such as env_args.key=pz-mpe-simple-spread-v3.")
        if limit is not None and (type(limit) is not int or limit < 1):
            raise UserError(f"env_args.time_limit must be a whole number from 1 up, not {limit!r}.")
        if arguments.pop("pretrained_wrapper", None):
            raise UserError(
                "env_args.pretrained_wrapper is not supported: EPyMARL's trained opponents are not "
                "included. Wrap the environment yourself, and name it as env=FILE.py:Class."
            )
    elif env.isidentifier():
        known = (*SMAC_ENVS, "gymma")
        raise UserError(
            f"There is no env '{env}'.{suggestion(env, known)} Choose from {', '.join(known)}, or "
            "name a class of your own as FILE.py:Class."
        )
    return env, {"env_kwargs": arguments, "max_episode_steps": limit}
