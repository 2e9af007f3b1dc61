"""Each finding is provoked by a real run."""

import json
import re
import shutil

import gymnasium
import numpy as np
import pytest
from conftest import ROOT, quick_train
from gymnasium import wrappers
from realtime_tasks import PATIENCE, live
from tasks import ZERO, Guess, PaysOne, Task, Walk

import parl_agents as pa
from parl_agents.algorithms import DQN
from parl_agents.cli import main
from parl_agents.realtime import feed
from parl_agents.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_curve")
OUT_OF_REACH = {"target_return": 1e9}
POLICY = {"quiet": True, "eval_episodes": 4, "hidden": [16], "log_every_steps": 200}


def found(run):
    return {finding.name: finding for finding in pa.diagnose(run).findings}


def dqn(env, **settings):
    return quick_train(env, **{"steps": 1500} | OUT_OF_REACH | settings)


class NeverEnds(gymnasium.Wrapper):
    """Reports each true end as a time limit."""

    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action):
        obs, reward, terminated, truncated, info = self.env.step(action)
        return obs, reward, False, terminated or truncated, info


class Lock(Task):
    """Only six right actions in a row pay much. Giving up at once pays a little."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))

    def act(self, action):
        is_right = action == self.t % 2
        return (
            np.float32([self.t / 6]),
            0.01 + (is_right and self.t == 6),
            not is_right or self.t == 6,
        )


class Turncoat(Guess):
    """It stops paying once all copies together have made 1,000 steps."""

    steps = 0

    def act(self, action):
        Turncoat.steps += 1
        obs, reward, ended = super().act(action)
        return obs, reward * (Turncoat.steps < 1000), ended


def test_an_unsolved_run_with_sound_settings_gets_no_finding():
    assert not found(dqn(Walk))


def test_no_reward():
    run = dqn(lambda: wrappers.TransformReward(Walk(), lambda _: 0.0))
    assert list(found(run)) == ["no_reward"]


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "a3c"])
def test_true_ends_reported_as_time_limits(algorithm):
    workers = {"actors": 2} if algorithm == "a3c" else {}
    run = pa.train(algorithm, NeverEnds, steps=1500, **POLICY | OUT_OF_REACH | workers)
    assert "terminated=True" in found(run)["no_true_end"].advice
    assert "each was reported as cut" in found(run)["no_true_end"].evidence


def test_a_goal_that_is_never_reached():
    finding = found(dqn("MountainCar-v0", steps=2000, num_envs=1))["no_true_end"]
    assert "at 200 steps" in finding.evidence


def test_values_beyond_the_rewards():
    class DoubleCounting(DQN):
        def loss(self, batch):
            batch["reward"] = batch.reward * 3
            return super().loss(batch)

    settings = {"gamma": 0.5, "n_step": 1, "lr": 0.02}
    finding = found(dqn(PaysOne, algorithm=DoubleCounting, **settings))["values_too_large"]
    assert "none can be outside 0 to 2" in finding.evidence
    assert "values_too_large" not in found(dqn(PaysOne, **settings))


def test_exploration_that_never_fell():
    assert (
        "epsilon_decay_steps (100,000)"
        in found(dqn(Walk, epsilon_decay_steps=100_000))["exploration_never_fell"].advice
    )
    assert "epsilon_end (0.9)" in found(dqn(Walk, epsilon_end=0.9))["exploration_never_fell"].advice


def test_exploration_that_ended_too_early():
    run = dqn(Lock, epsilon_decay_steps=10, epsilon_end=0, gamma=0)
    assert "after 10 of 1,500 steps" in found(run)["exploration_ended_early"].evidence


def test_too_few_updates_and_syncs():
    assert "made 2 updates" in found(dqn(Walk, train_every_steps=1000))["too_few_updates"].evidence
    assert (
        "renewed 1 times"
        in found(dqn(Walk, target_sync_steps=1000))["too_few_target_syncs"].evidence
    )


@pytest.mark.parametrize("factor", [1e4, 1e-5])
def test_bad_scales(factor):
    def far():
        return wrappers.TransformObservation(Guess(), lambda obs: obs * np.float32(factor), None)

    assert f"was {factor:.3g}" in found(dqn(far))["badly_scaled_observations"].evidence
    assert "badly_scaled_observations" not in found(
        dqn(far, normalize_observations=True, steps=200)
    )
    run = dqn(lambda: wrappers.TransformReward(Guess(), lambda reward: reward * factor))
    assert f"by {1 / factor:.1g}" in found(run)["badly_scaled_rewards"].advice


def test_collapsed_entropy():
    run = pa.train("a2c", "CartPole-v1", steps=4000, lr=1, entropy_weight=0, **POLICY)
    assert "entropy_weight (0)" in found(run)["collapsed_entropy"].advice


def test_a_policy_that_peaked_and_fell():
    Turncoat.steps = 0
    run = dqn(Turncoat, steps=2000, lr=0.01, eval_every_steps=200)
    assert "reached 1 at step" in found(run)["peaked_and_fell"].evidence


def test_stale_gradients_and_stale_actors():
    run = pa.train("a3c", Walk, steps=2000, actors=6, max_staleness=0, **POLICY)
    assert "max_staleness (0)" in found(run)["stale_actors"].advice
    run = dqn(Walk, actors=2, actor_steps=400, steps=2400, updates_per_train=20)
    assert "updates old" in found(run)["stale_actors"].evidence


def test_missed_deadlines():
    timing = {"clock": "virtual", "tick_seconds": 1, "default_action": 0}
    run = dqn(Guess, steps=400, decision_jitter_seconds=1, **timing)
    assert "injected delay" in found(run)["missed_deadlines"].advice
    assert "missed_deadlines" not in found(dqn(Guess, steps=400, **timing))


@pytest.mark.parametrize(
    ("algorithm", "evidence"),
    [("dqn", r": 0 steps and [1-9]\d* updates"), ("ppo", r": [1-9]\d* steps and 0 updates")],
)
def test_a_learner_that_falls_behind(algorithm, evidence, monkeypatch):
    def burst(last_learning_seconds):
        """A closed episode hands all its steps over at once."""
        monkeypatch.setattr(feed, "_LAST_LEARNING_SECONDS", last_learning_seconds)
        with live(algorithm, sessions=1) as agent:
            episode = agent.open()
            for _ in range(200):
                episode.act([0])
        return found(agent.result())

    assert re.search(evidence, burst(0)["learner_behind"].evidence)
    assert "learner_behind" not in burst(PATIENCE)


def test_the_short_form_follows_an_unsolved_run_and_the_command_gives_all(capsys):
    run = dqn(NeverEnds, steps=300, quiet=False, epsilon_decay_steps=10**6)
    short = capsys.readouterr().err
    assert "What may have gone wrong:\n- Episodes lasted" in short
    assert f"And 1 more: parl-agents diagnose {run.path}" in short
    assert main(["diagnose", str(run.path)]) == 0
    assert "3. Exploration never fell" in capsys.readouterr().out
    assert main(["diagnose", str(run.path), "--json"]) == 0
    assert len(json.loads(capsys.readouterr().out)["findings"]) == 3
    assert main(["diagnose", "nowhere"]) == 2


def test_the_census_counts_what_happened():
    class Steps(Task):
        def act(self, action):
            return ZERO - 7 * (self.t == 2), [0.5, -2.0, 3.0][self.t - 1], self.t == 3

    run = quick_train(Steps, steps=31, clip_rewards=True)
    assert RunFolder(run.path).read_latest(["census"])["census"] == {
        "steps": 31, "true_ends": 10, "shortest_episode": 3, "longest_episode": 3,
        "lowest_reward": -2, "highest_reward": 3, "largest_observation": 7,
    }  # fmt: skip


def test_a_run_from_before_the_census_is_diagnosed_from_its_metrics():
    stored = next(path for path in sorted((ROOT / "tests" / "stored_runs").rglob("config.yaml")))
    shutil.copytree(stored.parent, "old")
    assert "no_reward" not in found("old")
    assert pa.diagnose("old").outlook.count("tells nothing of its rewards") == 1


@pytest.mark.parametrize(
    ("algorithm", "env"),
    [
        ("dqn", "CartPole-v1"),
        ("a2c", "CartPole-v1"),
        ("qmix", "game/two_step"),
        *(
            pytest.param(*pair, marks=pytest.mark.slow)
            for pair in [
                ("dqn", "MountainCar-v0"), ("dqn", "Acrobot-v1"), ("a3c", "CartPole-v1"),
                ("ppo", "CartPole-v1"), ("ppo", "Pendulum-v1"), ("mappo", "battle/3m"),
                ("a3c", "trading"), ("qmix", "pz-mpe-simple-spread-v3"),
            ]
        ),
    ],
)  # fmt: skip
def test_healthy_presets_get_no_finding(algorithm, env):
    assert not found(pa.train(algorithm, env, quiet=True))
