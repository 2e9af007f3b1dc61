"""The multi-agent algorithms, trained as a user trains them."""

import json
import os
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import paddle
import pytest
from conftest import ROOT, metrics, needs_compiler, same, succeed
from paddle import nn

import parl_agents as pa
from parl_agents.algorithms import QMIX, VDN
from parl_agents.cli import main
from parl_agents.compile.eager import to_tensors
from parl_agents.models import AgentNetwork, Model, QMixer, QNetwork
from parl_agents.replay.episodes import pack
from parl_agents.runs.folder import RunFolder
from parl_agents.teams.base import Ending, Teams, TeamSpaces

pytestmark = pytest.mark.usefixtures("no_curve")
NAMES = ["iql", "vdn", "qmix", "qtran", "coma"]
SWITCHES = f"{ROOT / 'examples' / 'own_team_env.py'}:Switches"
OWN = ROOT / "examples" / "own_mixer.py"
QUICK = {
    "env": "battle/3m", "steps": 600, "num_envs": 4, "hidden": [8], "batch_size": 4,
    "eval_episodes": 4, "check_episodes": 4, "eval_every_steps": 300, "log_every_steps": 150,
    "stop_when_solved": False, "quiet": True,
}  # fmt: skip


def quick(algorithm="qmix", **settings):
    base = {k: v for k, v in QUICK.items() if not (k == "hidden" and "model" in settings)}
    return pa.train(algorithm, **base | settings)


def final_state(run):
    return RunFolder(run).read_latest(["agent", "learner", "source"])


@pytest.mark.parametrize(
    ("algorithm", "game", "best"),
    [
        ("qmix", "two_step", 8),
        ("vdn", "two_step", 7),
        ("iql", "two_step", 7),
        ("qtran", "matrix", 8),
        ("vdn", "matrix", 0),
    ],
)
def test_it_learns_what_theory_says(algorithm, game, best):
    run = pa.train(algorithm, f"game/{game}", seed=1000, steps=6000, quiet=True)
    assert run.summary["eval_return"] == best


@pytest.mark.parametrize("algorithm", ["iql", "coma"])
def test_it_solves_a_small_task(algorithm):
    settings = {"hidden": 32, "epsilon_decay_steps": 5000, "eval_every_steps": 2000, "lr": 3e-3}
    run = pa.train(algorithm, SWITCHES, steps=40_000, target_return=1, quiet=True, **settings)
    assert run.summary["eval_return"] == 1


class Forever:
    """PyMARL's interface: one agent, one state that pays 1, cut after five steps."""

    episode_limit = 5

    def __init__(self, continuing=True):
        self.continuing = continuing

    def get_env_info(self):
        sizes = dict.fromkeys(["n_agents", "n_actions", "obs_shape", "state_shape"], 1)
        return sizes | {"episode_limit": 5}

    def reset(self):
        self.steps = 0

    def step(self, actions):
        self.steps += 1
        return 1.0, self.steps == 5, {"episode_limit": self.continuing and self.steps == 5}

    def get_obs(self):
        return [[1.0]]

    def get_state(self):
        return [1.0]

    def get_avail_actions(self):
        return [[1]]

    def close(self):
        pass


@pytest.mark.parametrize(("continuing", "value"), [(True, 2), (False, 1 / (1 - 0.5 * 0.8))])
def test_a_cut_bootstraps_and_an_end_does_not(continuing, value):
    settings = {"recurrent": False, "obs_last_action": False, "gamma": 0.5, "td_lambda": 0}
    settings |= {"lr": 0.01, "target_sync_episodes": 20, "steps": 4000, "reward_scale": 3}
    run = quick("vdn", env=Forever, env_kwargs={"continuing": continuing}, **settings)
    assert run.agent.q_values([[1.0]]).item() == pytest.approx(3 * value, abs=0.15)
    assert run.summary["eval_return"] == 5


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        ("qmix", {"target_sync_episodes": 10, "buffer_size": 12, "normalize_observations": True}),
        ("qtran", {"optimizer": "rmsprop", "target_tau": 0.1, "lr_end": 1e-5}),
        ("coma", {"target_sync_updates": 50, "eval_greedy": False}),
        ("iql", {"env": SWITCHES, "updates_per_episode": 0.1}),
    ],
)
def test_a_resumed_run_is_the_unbroken_one(algorithm, settings):
    whole = quick(algorithm, out="whole", **settings)
    quick(algorithm, out="parts", **settings | {"steps": 250})
    again = {"env": settings["env"]} if "env" in settings else {}
    resumed = pa.train(resume="parts", steps=600, **again)
    assert whole.summary["updates"] > 3
    assert same(final_state("whole"), final_state("parts"))
    assert metrics("whole") == metrics("parts")
    assert resumed.summary["eval_return"] == whole.summary["eval_return"]
    assert pa.train(resume="parts", **again).summary["steps"] == whole.summary["steps"]


def test_a_stop_in_the_middle_of_a_rollout_leaves_no_trace(monkeypatch):
    from parl_agents.battle.teams import BattleTeams

    quick(out="whole")
    step, calls = BattleTeams.step, iter(range(10**6))

    def interrupted(self, *arguments):
        if next(calls) == 70:
            signal.raise_signal(signal.SIGINT)
        return step(self, *arguments)

    monkeypatch.setattr(BattleTeams, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        quick(out="parts")
    assert 0 < final_state("parts")["learner"]["steps"] < 600
    pa.train(resume="parts")
    assert same(final_state("whole"), final_state("parts"))


@pytest.mark.parametrize(
    "name", sorted(p.name for p in (ROOT / "tests/stored_team_runs").iterdir())
)
def test_stored_runs_open_act_and_resume(name):
    shutil.copytree(ROOT / "tests" / "stored_team_runs" / name, "run")
    expected = json.loads(Path("run/expected.json").read_bytes())
    np.testing.assert_allclose(pa.load("run").q_values(expected["obs"]), expected["q"], atol=1e-4)
    assert pa.train(resume="run", steps=80).summary["updates"] == expected["updates_at_80"]


def test_learning_sees_the_values_that_acting_saw():
    agent = quick(normalize_observations=True).agent
    agent.observe = lambda _: None
    episodes = pa.rollout(agent, pa.make_teams("battle/3m", 3, seed=0), [1, 2, 3])
    assert len({episode.length for episode in episodes}) > 1
    longest = max(episodes, key=lambda episode: episode.length).slots
    columns = pack([episode.slots for episode in episodes])
    q, _ = agent.alg.prepare(to_tensors(columns, paddle.CPUPlace())).unroll(agent.alg.model)
    for slot, row in zip(longest, columns["widths"].cumsum() - columns["widths"], strict=True):
        np.testing.assert_allclose(agent.q_values(slot["obs"]), q[row].numpy(), atol=1e-4)
        agent.predict(slot["obs"], np.eye(9)[slot["action"]])  # Makes it repeat the action.


def test_exploration_is_epsilon_greedy_over_the_legal_actions():
    spaces = TeamSpaces(n_agents=2, n_actions=4, obs_size=1, state_size=1)
    model = AgentNetwork(1, 4, [4], recurrent=False)
    model.head.bias.set_value(np.array([0, 90, 60, 0], np.float32))
    options = {"obs_last_action": False, "obs_agent_id": False, "epsilon": 0.6, "seed": 0}
    agent = pa.TeamAgent(VDN(model), spaces, **options)
    actions = agent.sample(np.zeros((5000, 2, 1)), np.tile([1, 0, 1, 1], (5000, 2, 1)))
    np.testing.assert_allclose(np.bincount(actions.flat) / 10_000, [0.2, 0, 0.6, 0.2], atol=0.02)
    assert (actions != 1).all()
    assert agent.steps == 5000
    with pytest.raises(pa.UserError, match="reset"):
        agent.predict(np.zeros((2, 1)))
    agent.reset()
    assert agent.predict(np.zeros((2, 1))).tolist() == [1, 1]


@needs_compiler
@pytest.mark.parametrize("settings", [{"normalize_observations": True}, {"recurrent": False}])
def test_each_agent_can_run_the_exported_policy_alone(settings):
    run = quick(out="run", **settings)
    assert main(["export", "run", "--out", "policy.onnx"]) == 0
    session, agent = onnxruntime.InferenceSession("policy.onnx"), pa.load("run")
    (episode,) = pa.rollout(run.agent, pa.make_teams("battle/3m", 1, seed=0), [5])
    team = np.array([agent.predict(slot["obs"], slot["mask"]) for slot in episode.slots])
    for index in range(3):
        carried = {"last_action": np.array([-1]), "agent_id": np.array([index])}
        carried |= {"memory": np.zeros((1, 8), np.float32)} if run.config.recurrent else {}
        for slot, expected in zip(episode.slots, team[:, index], strict=True):
            seen = {name: slot[name][index][None] for name in ("obs", "mask")}
            carried["last_action"], _, *memory = session.run(None, carried | seen)
            carried |= {"memory": memory[0]} if memory else {}
            assert carried["last_action"] == expected


def test_the_policy_exports_in_paddles_format():
    agent = quick(out="run").agent
    pa.export("run", "policy", "paddle")
    inputs = agent.example_inputs(3)
    _, q, _ = paddle.jit.load("policy")(*map(paddle.to_tensor, inputs.values()))
    np.testing.assert_allclose(q.numpy(), agent.probe(), atol=1e-5)


def test_evaluate_repeats_the_verdict_and_reports_wins(capsys):
    run = quick(out="run", seed=3, eval_episodes=9)
    assert main(["evaluate", "run", "--episodes", "9", "--seed", "3", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["mean_return"] == pytest.approx(run.summary["eval_return"])
    assert printed["win_rate"] == run.summary["win_rate"]
    with pytest.raises(pa.UserError, match="trained on 3 agents"):
        pa.evaluate("run", "battle/8m")


class Plain(Model):
    def __init__(self, inputs, n_actions):
        super().__init__()
        self.layer = nn.Linear(inputs, n_actions)

    def forward(self, inputs):
        return self.layer(inputs)


class Elman(Model):
    memory_size = 6

    def __init__(self, inputs, n_actions):
        super().__init__()
        self.cell, self.head = nn.SimpleRNNCell(inputs, 6), nn.Linear(6, n_actions)

    def forward(self, inputs, memory):
        memory, _ = self.cell(inputs, memory)
        return self.head(memory), memory


@pytest.mark.parametrize("algorithm", ["qtran", "coma"])
@pytest.mark.parametrize("model", [Plain, Elman])
def test_an_own_agent_network_is_learned(algorithm, model):
    before = quick(algorithm, model=model, steps=1, batch_size=8).agent.get_weights()
    after = quick(algorithm, model=model, out="run").agent.get_weights()
    assert not any(np.array_equal(before[name], after[name]) for name in before)
    assert same(pa.load("run", model=model).get_weights(), after)


def test_model_objects_with_recurrent_layers_can_be_passed():
    model, mixer = AgentNetwork(42, 9, [8]), QMixer(3, 48)
    assert quick(model=model, mixer=mixer).agent.alg.mixer is mixer
    model = QNetwork(4, 2, [8], recurrent=True)
    assert pa.train("dqn", model=model, steps=20, eval_episodes=0).agent.alg.model is model


def test_an_own_mixer_and_learner_plug_in_and_are_asked_for_again():
    own = {"algorithm": f"{OWN}:CautiousQMIX", "mixer": f"{OWN}:WeightedSum"}
    run = quick(**own, out="run", mixing_size=5)
    assert run.agent.alg.mixer.layers[0].weight.shape == [48, 5]
    assert "penalty" in metrics("run")[-1]
    with pytest.raises(pa.UserError, match=r"--algorithm \S+CautiousQMIX --mixer \S+WeightedSum"):
        pa.load("run")
    again = [word for name, part in own.items() for word in (f"--{name}", part)]
    assert main(["train", "qmix", "--resume", "run", "--steps", "900", *again]) == 0
    copied = pa.train(config="run/config.yaml", steps=100)
    assert type(copied.agent.alg).__name__ == "CautiousQMIX"


def test_init_takes_the_networks_also_from_another_learner():
    first = quick("vdn", out="first").agent
    second = quick("qmix", init="first", steps=1, batch_size=8).agent
    assert same(first.get_weights(), second.get_weights())
    assert same(second.alg.target_model.get_weights(), first.alg.model.get_weights())


class NoRate(QMIX):
    def __init__(self, model, mixer):
        super().__init__(model, mixer, gamma=0.5, lr=0.02)


class PerAgent(Model):
    def __init__(self, n_agents, state_size):
        super().__init__()

    def forward(self, q, state):
        return q.sum(axis=0)


def test_the_run_records_what_an_own_learner_really_does():
    config = quick(NoRate).config
    assert (config.gamma, config.lr, config.td_lambda) == (0.5, 0.02, 0)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("vdn", {"mixing_size": 8}, "Unknown setting 'mixing_size'"),
        ("vdn", {"mixer": QMixer}, "Unknown setting 'mixer'"),
        ("qmix", {"dueling": True}, "Unknown setting"),
        ("qmix", {"buffer_size": 3}, "Raise buffer_size"),
        ("qmix", {"rmsprop_eps": 0.1}, "does nothing"),
        ("qmix", {"env": "CartPole-v1"}, "dqn"),
        ("qmix", {"env": "game/matrix", "target_win_rate": 0.5}, "battle_won"),
        ("qmix", {"model": Plain, "hidden": 8}, "does not take `hidden`"),
        ("qmix", {"model": lambda inputs, n: nn.Linear(inputs, 2)}, r"q \[3, 9\]"),
        ("qmix", {"mixer": PerAgent}, "one value for each step"),
        (
            "qmix",
            {"env": "battle/27m_vs_30m", "steps": 10**9, "buffer_size": 200_000},
            "GB.*buffer_size",
        ),
        ("dqn", {"env": "battle/3m"}, "train qmix"),
        ("qmxi", {}, "Did you mean 'qmix'"),
        (NoRate, {"lr": 0.1}, "does not take `lr`"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(algorithm, settings, message):
    with pytest.raises(pa.UserError, match=message):
        quick(algorithm, **settings)
    assert not os.listdir()


@pytest.mark.parametrize("copies", [1, 8])
def test_updates_follow_the_episodes_whatever_the_copies(copies):
    settings = {"env": "game/matrix", "steps": 80, "updates_per_episode": 0.5, "batch_size": 1}
    assert quick("vdn", num_envs=copies, **settings).summary["updates"] == 40


class Crashing(Teams):
    def __init__(self, crashes):
        super().__init__(2, TeamSpaces(1, 2, 1, 1), episode_limit=1)
        self.crashes = crashes

    def reset(self, seeds):
        self.seeds = list(seeds)

    def step(self, actions, running):
        self.crashes -= 1
        broken = [seed == 8 and self.crashes >= 0 for seed in self.seeds]
        rewards = np.resize(np.where(broken, -1.0, self.seeds), 2)
        return rewards, {copy: Ending(True, {}, flag) for copy, flag in enumerate(broken)}


def test_a_crashed_episode_is_played_again_and_never_kept():
    agent = pa.TeamAgent(VDN(AgentNetwork(4, 2)), Crashing(0).spaces)
    assert [one.total_reward for one in pa.rollout(agent, Crashing(3), [7, 8, 9])] == [7, 8, 9]
    with pytest.raises(pa.UserError, match="crashed 5 times"):
        pa.rollout(agent, Crashing(99), [7, 8])


def test_the_replay_and_maps_commands(capsys):
    assert main(["maps"]) == 0
    assert "27m_vs_30m" in capsys.readouterr().out
    assert main(["replay", "--env", "battle/3m", "--policy", "random"]) == 0
    (page,) = Path("replays").iterdir()
    assert str(page) in capsys.readouterr().out
    run = quick(out="run")
    files, evaluation = pa.replay_run("run", gif=True)
    assert sorted(file.suffix for file in files) == [".gif", ".html"]
    assert all(file.parent == Path("run/replays") and file.name[:3] == "3m_" for file in files)
    assert evaluation.mean_return == pytest.approx(run.summary["eval_return"])
    assert main(["replay", "--env", "battle/3m"]) == 2
    assert main(["replay", "--env", "game/matrix", "--policy", "random"]) == 2


@pytest.mark.slow
@pytest.mark.parametrize("example", ["own_mixer.py", "own_team_loop.py"])
def test_the_examples_win(example):
    last_line = succeed(ROOT / "examples" / example).stdout.splitlines()[-1]
    assert int(last_line.partition("%")[0].split()[-1]) >= 85
