"""The multi-agent algorithms, trained as a user trains them."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import onnxruntime
import paddle
import pytest
from conftest import ROOT, metrics, needs_compiler, same, succeed
from team_tasks import Forever, Seeded, quick

import parl_agents as pa
from parl_agents.algorithms import VDN
from parl_agents.cli import main
from parl_agents.models import AgentNetwork
from parl_agents.replay.episodes import pack
from parl_agents.runs.folder import RunFolder
from parl_agents.settings.resolve import resolve
from parl_agents.settings.team_schema import COMAConfig
from parl_agents.teams.base import Ending, Teams, TeamSpaces

pytestmark = pytest.mark.usefixtures("no_curve")
SWITCHES = f"{ROOT / 'examples' / 'own_team_env.py'}:Switches"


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
    agent = quick(normalize_observations=True, obs_last_action=True).agent
    agent.observe = lambda _: None
    episodes = pa.rollout(agent, pa.make_teams("battle/3m", 3, seed=0), [1, 2, 3])
    assert len({episode.length for episode in episodes}) > 1
    longest = max(episodes, key=lambda episode: episode.length).slots
    columns = pack([episode.slots for episode in episodes])
    tensors = {name: paddle.to_tensor(array) for name, array in columns.items()}
    q, _ = agent.alg.prepare(tensors).unroll(agent.alg.model)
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
    run = quick(out="run", obs_last_action=True, **settings)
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


def test_a_seed_reaches_an_environment_that_takes_it_only_when_made():
    run = quick("vdn", env=Seeded, steps=20)
    returns = [pa.evaluate(run.agent, Seeded, 2, seed).returns for seed in (0, 0, 1)]
    assert returns[0] == returns[1] != returns[2]
    settings = {"env_kwargs": {"seed": 1}, "actors": 2, "synchronous": True, "log_every_steps": 20}
    first, second = metrics(quick("vdn", env=Seeded, steps=40, **settings).path)
    assert first["train_return"] != second["train_return"]


def test_a_goal_chosen_on_resume_replaces_the_other():
    quick(out="run", steps=50)
    assert pa.train(resume="run", target_return=99).config.target_win_rate is None
    assert pa.train(resume="run", target_win_rate=0).summary["solved"]


@pytest.mark.parametrize("chosen", [{"num_envs": 3}, {"num_envs": 20}, {"batch_size": 12}])
def test_coma_learns_from_each_episode_once(chosen):
    config = resolve(COMAConfig, {"env": "game/matrix", **chosen})
    assert config.batch_size % config.num_envs == 0
    assert config.batch_size == config.buffer_size == round(1 / config.updates_per_episode)
