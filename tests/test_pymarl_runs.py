"""Runs through PyMARL's interface: their records, their saved steps, and going on from those."""

import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, python, same

import parl_agents as pa
from parl_agents.errors import UserError
from parl_agents.models.base import weights_of
from parl_agents.pymarl.config import read_config
from parl_agents.pymarl.console import Transcript
from parl_agents.pymarl.record import Record
from parl_agents.pymarl.weights import translate
from parl_agents.pymarl.words import read_words
from parl_agents.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_curve")
SMALL = "seed=1 rnn_hidden_dim=16 test_nepisode=3 use_cuda=False batch_size=4"
GAME = "env=game/two_step t_max=40 test_interval=20 log_interval=20"  # Two steps an episode.
SAVING = f"{GAME} save_model=True save_model_interval=16 target_update_interval=6"
OWN = """
import signal
import numpy as np
from parl_agents.algorithms import QMIX
from parl_agents.models import AgentNetwork, QMixer

class Env:  # Of the sizes in pymarl_vectors.
    def __init__(self, fault=None):
        self.fault, self.steps = fault, 0
    def get_env_info(self):
        return dict(n_agents=3, n_actions=5, obs_shape=6, state_shape=7, episode_limit=1)
    def reset(self): pass
    def get_obs(self): return np.ones((3, 6))
    def get_state(self): return np.ones(7)
    def get_avail_actions(self): return np.ones((3, 5))
    def step(self, actions):
        self.steps += 1
        if self.steps == 12 and self.fault:
            signal.raise_signal(signal.SIGINT) if self.fault == "ctrl-c" else 1 / 0
        return 1.0, True, {"odd": 1} if self.steps % 2 else {}

class Agent(AgentNetwork): pass

class Mixer(QMixer):
    def __init__(self, n_agents, state_size):
        super().__init__(n_agents, state_size, 3)

class Learner(QMIX):
    def loss(self, batch):
        loss, outputs = super().loss(batch)
        return loss, outputs | {"mine": 7.0}

class Deaf(QMIX):
    def __init__(self, model, mixer):
        super().__init__(model, mixer)
"""


def marl(items, config="qmix"):
    words = f"--config={config} --env-config=battle with {SMALL} {items}"
    return pa.pymarl.main(words.split())


def recorded(name, run=1):
    return json.loads(Path(f"results/sacred/{run}/{name}.json").read_text(encoding="utf-8"))


def state_of(folder):
    return RunFolder(folder).read_latest()


@pytest.fixture
def own():
    Path("own.py").write_text(OWN, encoding="utf-8")
    return "env=own.py:Env t_max=20"


def test_a_battle_from_training_to_its_replay(capsys):
    run = marl("t_max=200 test_interval=100 log_interval=100 save_model=True use_tensorboard=True")
    info, console = recorded("info"), capsys.readouterr().err
    of_episodes = ["return_mean", "return_std", "ep_length_mean", "battle_won_mean"]
    of_episodes += ["dead_allies_mean", "dead_enemies_mean"]
    names = [*of_episodes, *(f"test_{name}" for name in of_episodes), "epsilon", "episode"]
    names += ["loss", "grad_norm", "td_error_abs", "q_taken_mean", "target_mean"]
    assert set(info) == {*names, *(f"{name}_T" for name in names)}
    first, _, last = info["test_return_mean_T"]
    assert (first, last) == (info["ep_length_mean"][0], run.summary["steps"])
    assert info["test_return_mean"][-1] == run.summary["eval_return"]
    assert info["epsilon"] == [1.0]
    assert re.search(r"\[INFO [\d:]{8}\] my_main Recent Stats \| t_env: {8}\d{3} \| Ep", console)
    assert "\nepsilon:                   1.0000\tgrad_norm:" in console
    assert (run.path / "cout.txt").read_text(encoding="utf-8") == console
    assert recorded("run")["status"] == "COMPLETED"
    assert recorded("config")["env_args"]["map_name"] == "3m"
    (models,) = Path("results/models").iterdir()
    (events,) = Path("results/tb_logs", models.name).iterdir()
    assert b"test_battle_won_mean" in events.read_bytes()
    assert [step.name for step in models.iterdir()] == [str(last)]

    result = marl(f"checkpoint_path={models} save_replay=True env_args.save_replay_prefix=mine")
    assert result == pa.evaluate(run.path, episodes=3, seed=1)
    assert recorded("info", 2)["test_return_mean"] == [result.mean_return]
    assert f"test_return_mean:        {result.mean_return:8.4f}" in capsys.readouterr().err
    assert len(list(Path("results/replays").glob("mine_*.html"))) == 1


def test_going_on_from_a_saved_step_is_the_unbroken_run(capsys):
    whole = marl(f"{SAVING} t_max=60 local_results_path=whole")
    marl(SAVING)
    (models,) = Path("results/models").iterdir()
    held = {p.name: len(state_of(p)["learner"]["replay"]["episodes"]) for p in models.iterdir()}
    assert held == {"16": 0, "32": 0, "40": 20}
    for path in (models, models / "40", "results/sacred/1"):
        continued = marl(f"{SAVING} t_max=60 checkpoint_path={path}")
        assert same(state_of(continued.path)["agent"], state_of(whole.path)["agent"])
    assert recorded("info", 2)["test_return_mean_T"] == [42, 60]
    assert recorded("info", 2)["episode"] == [30]
    for folder in ("results/sacred/1", models / "40"):
        pa.train("qmix", resume=folder, steps=60)
        assert same(state_of(folder)["agent"], state_of(whole.path)["agent"])
    assert "starts empty" not in capsys.readouterr().err

    earlier = marl(f"{GAME} checkpoint_path={models} load_step=20 optimizer=adam seed=2")
    assert earlier.summary["updates"] == 5 + 9  # Each half first waits for a batch.
    console = capsys.readouterr().err
    assert "buffer starts empty" in console
    assert "optimiser starts anew" in console

    runs = set(Path("results/sacred").iterdir())
    for items, config, message in [
        ("t_max=40", "qmix", "Raise t_max"),
        ("rnn_hidden_dim=8", "qmix", "Add rnn_hidden_dim=16"),
        ("use_rnn=False", "qmix", "recurrent to be True.*\n.*use_rnn"),
        ("mixing_embed_dim=8", "qmix", "do not fit this QMixer"),
        ("", "vdn", "a model of qmix"),
        ("env=game/matrix", "qmix", "was trained on"),
        ("save_replay=True", "qmix", "no replays"),
        ("checkpoint_path=results/sacred", "qmix", "no saved steps"),
    ]:
        with pytest.raises(UserError, match=message):
            marl(f"{GAME} t_max=99 checkpoint_path={models} {items}", config)
    assert set(Path("results/sacred").iterdir()) == runs


def test_coma_has_its_own_statistics_and_updates_once_a_rollout():
    run = marl(f"{GAME} batch_size=8", "coma")
    assert (run.summary["episodes"], run.summary["updates"]) == (24, 3)
    assert {"coma_loss", "critic_loss", "agent_grad_norm", "pi_max"} <= recorded("info").keys()
    assert not {"loss", "grad_norm"} & recorded("info").keys()


def test_own_classes(own):
    parts = f"{own} agent=own.py:Agent mixer=own.py:Mixer learner=own.py:Learner"
    run = marl(f"{parts} runner_log_interval=16")
    assert type(run.agent.alg.mixer).__name__ == "Mixer"
    assert (type(run.agent.alg.model).__name__, run.agent.alg.model.memory_size) == ("Agent", 16)
    assert (recorded("info")["mine"], recorded("info")["odd_mean"][-1]) == ([7], 0.5)
    assert marl(f"{parts} checkpoint_path={run.path} evaluate=True").mean_return == 1
    for items, message in [
        (f"{parts} mixing_embed_dim=8", "mixing_size is set by mixing_embed_dim"),
        (f"{own} learner=own.py:Deaf", r"Add \*\*settings"),
        (f"{own} checkpoint_path={run.path}", "Add learner=own.py:Learner"),
    ]:
        with pytest.raises(UserError, match=message):
            marl(items)


@pytest.mark.parametrize(
    ("fault", "error", "status"),
    [("ctrl-c", KeyboardInterrupt, "INTERRUPTED"), ("bug", ZeroDivisionError, "FAILED")],
)
def test_the_record_tells_how_a_run_ended(own, fault, error, status):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(error):
        marl(f"{own} env_args.fault={fault}")
    assert recorded("run")["status"] == status
    assert recorded("info")["loss_T"] == [4]
    assert signal.getsignal(signal.SIGINT) is handler


def test_runs_that_start_at_once_share_no_id_and_no_token():
    Path("results/sacred/9").mkdir(parents=True)
    words = read_words(["--config=qmix", "--env-config=battle"])
    records = [Record(read_config(words), words, Transcript()) for _ in range(8)]
    with ThreadPoolExecutor(8) as threads:
        assert sorted(int(p.name) for p in threads.map(Record.claim, records)) == [*range(10, 18)]
    assert len({record.token for record in records}) == 8


def test_pymarls_own_weights(own):
    step = Path("theirs/5000")
    step.mkdir(parents=True)
    (step / "agent.th").write_bytes(b"never opened")
    items = f"{own} checkpoint_path=theirs t_max=5002 mixing_embed_dim=8 hypernet_embed=12"
    with pytest.raises(UserError, match=r"(?s)\.th files.*python -c .*torch\.load.* theirs\n"):
        marl(items)
    np.savez(step / "agent.npz", **{"fc1.weight": np.array([print], object)})
    with pytest.raises(UserError, match="more than numbers"):
        marl(items)

    vectors, theirs = np.load(ROOT / "tests" / "pymarl_vectors" / "qmix.npz"), {}
    for module in ("agent", "mixer"):
        start = f"before/{module}/"
        theirs[module] = {k.removeprefix(start): vectors[k] for k in vectors if k.startswith(start)}
        np.savez(step / f"{module}.npz", **theirs[module])
    for wrong, message in [
        ("rnn_hidden_dim=8", "Add rnn_hidden_dim=16"),
        ("hypernet_embed=8", "fit"),
    ]:
        with pytest.raises(UserError, match=message):
            marl(f"{items} {wrong}")
    assert not Path("results").exists()
    run = marl(items)
    assert same(weights_of(run.agent.alg.target_model), translate("agent", theirs["agent"]))
    assert same(weights_of(run.agent.alg.target_mixer), translate("mixer", theirs["mixer"]))
    assert recorded("info")["epsilon_T"] == [5001]
    assert recorded("info")["epsilon"] == [pytest.approx(0.905)]


def test_the_script_ends_a_mistake_with_status_2():
    result = python(ROOT / "train" / "marl.py", "--config=qmix", "--env-config=sc2", "with", "l=1")
    assert result.returncode == 2
    assert result.stderr.startswith("Error: Unknown key 'l'")
    assert "Traceback" not in result.stderr


def test_one_of_our_runs_with_actors_is_continued_with_its_episodes(capsys):
    settings = {"hidden": 8, "obs_last_action": True, "num_envs": 2, "eval_episodes": 0}
    pa.train("qmix", "battle/3m", steps=50, actors=1, out="ours", **settings)
    words = "--config=qmix --env-config=battle with checkpoint_path=ours t_max=200 seed=0"
    words += " rnn_hidden_dim=8 test_nepisode=1 env_args.replay_prefix=x"
    assert pa.pymarl.main(words.split()).summary["steps"] >= 200
    assert "left out" not in capsys.readouterr().err


PPO = "seed=1 rnn_hidden_dim=8 test_nepisode=3 use_cuda=False batch_size_run=2 minibatch_size=64"


def ppo(items, config="mappo"):
    words = f"--config={config} --env-config=battle with {PPO} epochs=2 {items}"
    return pa.pymarl.main(words.split())


@pytest.mark.parametrize(
    ("config", "items"),
    [("mappo", ""), pytest.param("ippo", "use_rnn=True", marks=pytest.mark.slow)],
)
def test_ppo_saves_goes_on_evaluates_and_replays(config, items):
    items += " test_interval=100 log_interval=50 learner_log_interval=50 runner_log_interval=50"
    whole = ppo(f"{items} t_max=300 local_results_path=whole", config)
    run = ppo(f"{items} t_max=150 save_model=True save_model_interval=60", config)
    assert (run.agent.alg.NAME, run.agent.alg.batch_size) == (config, 64)
    assert {"loss", "entropy", "approx_kl", "test_battle_won_mean"} <= recorded("info").keys()
    assert "epsilon" not in recorded("info")
    (models,) = Path("results/models").iterdir()
    for step in (0, 60):
        continued = ppo(f"{items} t_max=300 checkpoint_path={models} load_step={step}", config)
        assert same(state_of(continued.path)["agent"], state_of(whole.path)["agent"])
    result = ppo(f"{items} checkpoint_path={models} save_replay=True", config)
    assert result == pa.evaluate(run.path, episodes=3, seed=1)
    assert len(list(Path("results/replays").glob("*.html"))) == 1
    with pytest.raises(UserError, match=f"a model of {config}"):
        ppo(f"checkpoint_path={models}", "ippo" if config == "mappo" else "mappo")


def test_ppo_goes_on_with_changed_keys_and_from_one_of_our_runs():
    settings = {"hidden": [8, 8], "critic_hidden": [8, 8], "num_envs": 3, "recurrent": False}
    settings |= {"obs_last_action": False, "eval_episodes": 0, "quiet": True}
    pa.train("mappo", "battle/3m", steps=50, out="ours", **settings)
    keys = "t_max=200 lr=0.003 eps_clip=0.11 entropy_coef=0.07 gamma=0.8 gae_lambda=0.3"
    alg = ppo(f"checkpoint_path=ours {keys}").agent.alg
    found = alg.lr, alg.clip, alg.entropy_weight, alg.gamma, alg.gae_lambda, alg.epochs
    assert (*found, alg.batch_size) == (0.003, 0.11, 0.07, 0.8, 0.3, 2, 64)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ("epsilon_finish=0.2", "epsilon_finish=0.2 does nothing with mappo"),
        ("target_update_interval=7", "does nothing with mappo"),
        ("buffer_size=5000", "minibatch_size"),
        ("td_lambda=0.3", "does nothing with mappo"),
        ("critic_lr=0.3", "does nothing with mappo"),
        ("mixer=qmix", "does not go with"),
        ("critic_type=coma_critic", "needs critic_type=ac_critic or cv_critic"),
        ("action_selector=epsilon_greedy", "soft_policies"),
        ("common_reward=False", "only the team's reward"),
    ],
)
def test_ppo_refuses_keys_that_it_would_not_follow(items, message):
    with pytest.raises(UserError, match=message):
        ppo(f"t_max=10 {items}")


@pytest.mark.parametrize("item", ["epochs=3", "eps_clip=0.1", "minibatch_size=9", "entropy_coef=1"])
def test_ppos_keys_are_refused_elsewhere(item):
    with pytest.raises(UserError, match=item.partition("=")[0]):
        marl(f"t_max=10 {item}")
