"""From PyMARL's words and files to our settings. Nothing here trains."""

import contextlib
import sys
from pathlib import Path

import msgspec
import pytest

import parl_agents as pa
from parl_agents.errors import UserError
from parl_agents.pymarl.config import read_config
from parl_agents.pymarl.translation import plan_for, translate
from parl_agents.pymarl.words import read_words
from parl_agents.settings import resolve
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.settings.values import settings_of

SHARED = {
    "env": "battle/3m", "model": None, "init": None, "seed": 1, "steps": 2_050_000,
    "device": "auto", "max_episode_steps": None, "normalize_observations": False,
    "eval_every_steps": 10_000, "check_episodes": 32, "eval_episodes": 32,
    "stop_when_solved": False, "target_return": None, "target_win_rate": None,
    "stop_on_last_episodes": None, "hidden": (64,), "recurrent": True, "gamma": 0.99, "lr": 5e-4,
    "lr_end": None, "max_grad_norm": 10, "team_reward": "sum", "reward_scale": 1,
    "obs_last_action": True, "obs_agent_id": True, "optimizer": "rmsprop", "rmsprop_decay": 0.99,
    "rmsprop_eps": 1e-5,
}  # fmt: skip
Q = SHARED | {
    "num_envs": 1, "updates_per_episode": 1, "batch_size": 32, "buffer_size": 5000,
    "epsilon_start": 1, "epsilon_end": 0.05, "epsilon_decay_steps": 50_000, "td_lambda": 0,
    "double": True, "target_sync_episodes": 200, "target_tau": None,
}  # fmt: skip
BETA = Q | {"num_envs": 8, "updates_per_episode": 1 / 8}
STOCK = {
    "iql": Q,
    "vdn": Q,
    "qmix": Q | {"mixing_size": 32, "hypernet_hidden": (64,)},
    "qtran": Q | {"joint_hidden": (64, 64), "joint_input": "summed", "opt_weight": 1,
                  "nopt_weight": 0.1},
    "coma": SHARED | {
        "num_envs": 8, "updates_per_episode": 1 / 8, "batch_size": 8, "buffer_size": 8,
        "epsilon_start": 0.5, "epsilon_end": 0.01, "epsilon_decay_steps": 100_000,
        "td_lambda": 0.8, "critic_hidden": (128, 128), "critic_lr": 5e-4,
        "target_sync_updates": 200, "mask_before_softmax": False, "eval_greedy": True,
    },
    "iql_beta": BETA,
    "vdn_beta": BETA,
    "qmix_beta": BETA | {"mixing_size": 32, "hypernet_hidden": ()},
}  # fmt: skip


def config_of(*items, config="qmix", env="battle"):
    words = [f"--config={config}", f"--env-config={env}", "with", "seed=1", *items]
    return read_config(read_words(words))


def settings(*items, **names):
    return plan_for(config_of(*items, **names), contextlib.ExitStack()).config


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", STOCK)
def test_stock_configs_are_pymarls_whatever_our_defaults_and_presets(name, monkeypatch):
    tuned = {"lr": 0.1, "lr_end": 0.01, "hidden": [8], "reward_scale": 3, "target_win_rate": 0.5}
    monkeypatch.setattr(resolve, "_presets", lambda _: {"environments": {"*": tuned}})
    made = msgspec.structs.asdict(settings(config=name))
    assert made["algorithm"] == name.removesuffix("_beta")
    assert {key: made[key] for key in STOCK[name]} == STOCK[name]
    # A setting that the translation leaves out would follow our own default.
    given = translate(config_of(config=name))[1]
    assert {*given, "algorithm", "env"} == set(settings_of(SCHEMAS[made["algorithm"]]))


def test_values_are_data():
    keys = config_of(
        "t_max = 1e6", "use_cuda=false", "lr=5e-3", "name=2024_01", "env_args.map_name=2s3z",
        "env_args.difficulty=7", "env_args.a=(1, None)", "label=open('made', 'w')",
        "env_args.save_replay_prefix=007", r"local_results_path=C:\new\table",
    ).keys  # fmt: skip
    assert (keys.t_max, keys.use_cuda, keys.lr, keys.name) == (10**6, False, 0.005, "2024_01")
    assert (keys.label, keys.local_results_path) == ("open('made', 'w')", r"C:\new\table")
    wanted = {"map_name": "2s3z", "difficulty": 7, "a": [1, None], "replay_prefix": "007"}
    assert {name: keys.env_args[name] for name in wanted} == wanted
    assert not list(Path().iterdir())


def test_later_layers_win_and_a_checkouts_defaults_count():
    write("config/default.yaml", "gamma: 0.9\nt_max: 1\nlr: 0.1\nbatch_size: 1\n")
    env = write("config/envs/e.yaml", "env: battle\nt_max: 2\nlr: 0.2\nenv_args: {map_name: 8m}")
    algorithm = write("config/algs/a.yaml", "learner: q_learner\nlr: 0.3\nenv_args: {step_mul: 4}")
    extra = write("extra.yaml", "batch_size: 7\nbuffer_size: 9")
    made = settings(extra, "buffer_size=11", config=algorithm, env=env)
    assert (made.gamma, made.steps, made.lr) == (0.9, 2, 0.3)
    assert (made.batch_size, made.buffer_size) == (7, 11)
    assert (made.algorithm, made.env, made.env_kwargs) == ("iql", "battle/8m", {"step_mul": 4})


def test_files_of_pymarl2_and_epymarl():
    text = "learner: nq_learner\nmac: n_mac\nagent: n_rnn\nmixer: qmix\nuse_per: False\n"
    made = settings(config=write("a.yaml", text + "optimizer: adam\ntd_lambda: .6\n" * 2))
    assert (made.optimizer, made.td_lambda, made.hypernet_hidden) == ("adam", 0.6, (64,))
    text = "learner: q_learner\nuse_rnn: False\nhidden_dim: 9\ntarget_update_interval_or_tau: 50"
    made = settings("runner=parallel", "batch_size_run=4", config=write("b.yaml", text))
    assert (made.optimizer, made.hidden, made.recurrent) == ("adam", (9, 9), False)
    assert made.target_sync_episodes == 200
    made = settings("target_update_interval_or_tau=0.01")
    assert (made.optimizer, made.target_tau, made.target_sync_episodes) == ("rmsprop", 0.01, None)


def test_each_environment_gets_only_its_own_arguments():
    battle = settings("env=battle/2s3z", config="coma", env="sc2")
    assert (battle.env, battle.env_kwargs["state_last_action"]) == ("battle/2s3z", False)
    assert not battle.env_kwargs.keys() & {"map_name", "seed"}
    assert settings("env=game/matrix", config="coma").env_kwargs == {}
    gymma = settings("env_args.key=a:B-v0", "env_args.size=3", config="coma", env="gymma")
    assert (gymma.env, gymma.env_kwargs, gymma.max_episode_steps) == ("a:B-v0", {"size": 3}, 100)


def test_a_key_that_nothing_reads_passes_at_its_stock_value():
    assert settings("mixer=vdn", "critic_lr=0.0005", "q_nstep='0'").algorithm == "vdn"
    assert settings(write("a.yaml", "critic_lr: 0.1"), "critic_lr=5e-4").algorithm == "qmix"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("with gama=0.9", "Unknown key 'gama' in the command line. Did you mean 'gamma'"),
        ("with map_name=8m", "Did you mean 'env_args.map_name'"),
        ("with env_args.step_mull=4", "Did you mean 'step_mul'"),
        ("with t_max=1.5", "t_max in the command line cannot be 1.5"),
        ("with lr=nan", "lr in the command line cannot be"),
        ("with t_max 5", "'t_max' is neither KEY=VALUE nor a file"),
        ("t_max=5", "Keys follow the word `with`"),
        ("--t_max=5", "Unknown flag"),
        ("-f", "Drop -f"),
        ("--config=qmx", "Did you mean 'qmix'"),
        ("--config=none.yaml", "no settings file"),
        ("--config=", "--config is missing"),
        ("with buffer_size=4", "below batch_size"),
        ("with batch_size_run=4", "runner=parallel"),
        ("with runner=parallel batch_size_run=64 buffer_size=32", "num_envs is set by batch_size_"),
        ("with critic_lr=0.1", "critic_lr=0.1 does nothing with qmix"),
        ("with test_greedy=False", "does nothing with qmix"),
        ("--config=vdn with mixing_embed_dim=64", "does nothing with vdn"),
        ("--config=qmix_beta with hypernet_embed=8", "does nothing with hypernet_layers=1"),
        ("with optimizer=adam optim_eps=1", "does nothing with optimizer=adam"),
        ("--config=coma with critic_train_reps=2", "never reads it"),
        ("with standardise_rewards=True", "Set standardise_rewards=False"),
        ("with learner=pac_learner epochs=4", "no learner 'pac_learner'"),
        ("with mixer=qtran_base", "does not go with"),
        ("with action_selector=multinomial", "Set action_selector=epsilon_greedy"),
        ("with evaluate=True", "evaluate needs a model"),
        ("with checkpoint_path=nowhere", "not a folder"),
        ("with checkpoint_path=.", "holds no saved steps"),
        ("with name=../up", "cannot start a folder's name"),
        ("with env_args.seed=4", "Set seed instead"),
        ("with env=stag_hunt", "no env 'stag_hunt'"),
        ("with env=battle/8m env_args.map_name=3m", "two maps"),
        ("--env-config=gymma", "env_args.key="),
    ],
)
def test_a_refused_run_says_why_and_leaves_no_trace(words, message, no_curve):
    with pytest.raises(UserError, match=message):
        pa.pymarl.main(["--config=qmix", "--env-config=battle", *words.split()])
    assert not list(Path().iterdir())


def test_a_list_is_all_that_is_read(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["kernel.py", "--config=vdn", "--env-config=battle"])
    with pytest.raises(UserError, match="--config is missing"):
        pa.pymarl.main([])
    assert pa.pymarl.main(["print_config", "--env-config", "sc2_beta", "--config=coma"]) is None
    assert "t_max: 10050000" in capsys.readouterr().out
