"""The actor-critics' runs: resuming, starting from another, evaluating and exporting."""

import json
import shutil
import signal
from pathlib import Path

import numpy as np
import paddle
import pytest
from actor_tasks import Corridor
from conftest import ROOT, metrics, needs_compiler, same
from gymnasium import spaces
from policy_tasks import Drift, Menu, TeamCue, aim_at, train
from tasks import Guess, Walk
from test_export import load_onnx

import parl_agents as pa
from parl_agents.cli import main
from parl_agents.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_curve")
STORED = ROOT / "tests" / "stored_policy_runs"
NORMALISED = {"normalize_observations": True, "normalize_rewards": True}
SCHEDULES = {"lr_end": 1e-4, "lr_decay_steps": 500, "entropy_weight_end": 0, "decay_steps": 500}
RECURRENT = {"recurrent": True, "sequence_length": 3}
ACTORS = {"actors": 2, "synchronous": True, "num_envs": 2}


def load_paddle(path):
    def run(inputs):
        outputs = policy(*map(paddle.to_tensor, inputs.values()))
        return [one.numpy() for one in (outputs if isinstance(outputs, list) else [outputs])]

    policy = paddle.jit.load(path)
    return run


FORMATS = pytest.mark.parametrize(
    ("format", "load"),
    [pytest.param("onnx", load_onnx, marks=needs_compiler), ("paddle", load_paddle)],
)


def state_of(run):
    return RunFolder(run).read_latest(["agent", "learner", "source"])


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "stop"),
    [
        ("ppo", Drift, NORMALISED | SCHEDULES | {"clip_end": 0.05, "max_kl": 0.02}, 204),
        ("a2c", Walk, RECURRENT | {"optimizer": "rmsprop", "frame_stack": 2}, 204),
        ("ppo", Menu, {"compile": False}, 192),
        ("ppo", Drift, NORMALISED | SCHEDULES | ACTORS, 200),
        ("mappo", "battle/3m", NORMALISED | SCHEDULES | {"num_envs": 2}, 200),
        pytest.param(
            "ippo",
            TeamCue,
            RECURRENT | ACTORS | {"common_reward": False},
            202,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["continuous", "recurrent", "eager", "actors", "team", "team with actors"],
)
def test_a_resumed_run_is_the_unbroken_one(algorithm, env, settings, stop):
    settings = settings | {"steps": 400, "eval_episodes": 2, "eval_every_steps": 160}
    whole = train(algorithm, env, out="whole", **settings)
    train(algorithm, env, out="parts", **settings | {"steps": stop})
    resumed = pa.train(resume="parts", env=env, steps=400)
    assert whole.summary["updates"] > 10
    assert same(state_of("whole"), state_of("parts"))
    assert metrics("whole") == metrics("parts")
    assert resumed.summary["eval_return"] == whole.summary["eval_return"]


def test_a_stop_in_the_middle_of_a_rollout_leaves_no_trace(monkeypatch):
    train("a2c", Walk, out="whole", steps=160)
    act, calls = Walk.act, iter(range(10**6))

    def interrupted(self, action):
        if next(calls) == 70:
            signal.raise_signal(signal.SIGINT)
        return act(self, action)

    monkeypatch.setattr(Walk, "act", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train("a2c", Walk, out="parts", steps=160)
    assert state_of("parts")["learner"]["replay"]["chunks"]
    pa.train(resume="parts", env=Walk)
    assert same(state_of("whole"), state_of("parts"))


def test_synchronous_actors_learn_on_their_own_policy():
    run = train("ppo", Walk, epochs=1, batch_size=32, **ACTORS, **NORMALISED)
    assert max(float(row["approx_kl"]) for row in metrics(run.path)) < 1e-7
    assert run.summary["updates"] == 640 // 32


def test_a_replaced_actors_episode_is_cut(monkeypatch):
    rollouts, update_on = [], pa.PolicyAgent.update_on

    def updating(self, steps):
        rollouts.append(steps)
        return update_on(self, steps)

    monkeypatch.setattr(pa.PolicyAgent, "update_on", updating)
    settings = ACTORS | {"env_kwargs": {"trouble": "raise"}, "steps": 160, "eval_episodes": 0}
    assert train("a2c", Corridor, **settings).summary["actor_restarts"] == 1
    assert {len(steps) for steps in rollouts} == {16}
    for steps in rollouts:
        obs = steps.inputs["obs"]
        assert (np.diff(obs, axis=0)[steps.continues[:-1]] == [1, 0]).all()
        assert (steps.terminated == (obs[:, 0] == 9)).all()


def test_asynchronous_actors_learn_too():
    assert train("ppo", Guess, **ACTORS | {"synchronous": False}).summary["eval_return"] == 1


def test_init_takes_the_weights_and_their_units_but_no_counter():
    first = train("ppo", Drift, out="first", steps=160, **NORMALISED).agent
    second = train("a2c", Drift, init="first", steps=4, **NORMALISED).agent
    assert (second.alg.updates, second.steps) == (0, 4)
    assert second.value([1, 0]) == pytest.approx(first.value([1, 0]))
    assert second.predict([1, 0]) == pytest.approx(first.predict([1, 0]))
    with pytest.raises(pa.UserError, match="trained on"):
        train("ppo", Walk, init="first", **NORMALISED)


def test_init_takes_mappos_critic():
    train("mappo", TeamCue, out="first", steps=32)
    train("mappo", TeamCue, out="second", init="first", steps=1, seed=1, lr=1e-30)
    assert same(*(state_of(run)["agent"]["layers"] for run in ("first", "second")))
    for algorithm in ("ippo", "qmix"):
        with pytest.raises(pa.UserError):
            pa.train(algorithm, TeamCue, init="first", steps=1)


@pytest.mark.parametrize(("algorithm", "env"), [("ppo", "Pendulum-v1"), ("mappo", "battle/3m")])
def test_evaluate_repeats_the_verdict(algorithm, env, capsys):
    run = train(algorithm, env, out="run", steps=64, seed=3, eval_episodes=3, **NORMALISED)
    assert main(["evaluate", "run", "--episodes", "3", "--seed", "3", "--json"]) == 0
    printed = json.loads(capsys.readouterr().out)
    assert printed["mean_return"] == pytest.approx(run.summary["eval_return"])


@FORMATS
@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Walk, RECURRENT),
        (Drift, NORMALISED),
        (Menu, {}),
        (aim_at(spaces.Box(2, 6, ()), 3, 5), {}),
    ],
    ids=["recurrent", "continuous", "masked choices", "scalar"],
)
def test_the_export_acts_as_the_agent_does(env, settings, format, load, capsys):
    run = train("ppo", env, steps=64, eval_episodes=0, **settings)
    pa.export(run.path, "policy", format)
    assert "one observation" not in capsys.readouterr().err
    policy, agent, rng = load("policy"), run.agent, np.random.default_rng(0)
    for rows in (1, 6):
        agent.reset()
        inputs = agent.example_inputs(rows)
        for _ in range(3):
            inputs["obs"] = obs = rng.normal(size=inputs["obs"].shape).astype(np.float32)
            if "mask" in inputs:
                inputs["mask"] = np.arange(7) != rng.integers(7, size=(rows, 1))
            action, *others = policy(inputs)
            if not agent.spaces.continuous:
                expected = agent.probabilities(obs, inputs.get("mask"))
                np.testing.assert_allclose(others[0], expected, atol=1e-5)
            expected = agent.predict(obs, inputs.get("mask"))
            np.testing.assert_allclose(action, expected, atol=1e-5, strict=True)
            inputs |= {"state": others[-1]} if agent.state_size else {}


@FORMATS
def test_each_agent_of_a_team_can_run_the_export_alone(format, load):
    run = train("mappo", "battle/3m", steps=1, eval_episodes=0, **RECURRENT, **NORMALISED)
    pa.export(run.path, "policy", format)
    policy, agent = load("policy"), pa.load(run.path)
    (episode,) = pa.rollout(run.agent, pa.make_teams("battle/3m", 1, seed=0), [5])
    memory = np.zeros((1, 16), np.float32)
    for slot in episode.slots[:-1]:
        seen = {name: slot[name][2:].copy() for name in ("obs", "mask")}
        action, _, memory = policy(seen | {"agent_id": np.array([2]), "memory": memory})
        assert action == agent.predict(slot["obs"], slot["mask"])[2]


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir()))
def test_stored_runs_open_act_and_resume(name):
    shutil.copytree(STORED / name, "run")
    expected, agent = json.loads(Path("run/expected.json").read_bytes()), pa.load("run")
    outputs = agent._policy(agent.example_inputs(2) | {"obs": np.float32(expected["obs"])})
    np.testing.assert_allclose(outputs[expected["output"]], expected["values"], atol=1e-5)
    assert pa.train(resume="run", steps=80).summary["updates"] == expected["updates_at_80"]
