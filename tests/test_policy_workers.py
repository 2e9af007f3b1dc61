"""A3C's workers: under contention, in trouble, and with a Model that does not compile."""

import collections
import contextlib
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from conftest import COMPILED, metrics, needs_compiler
from gymnasium import spaces
from paddle import nn
from policy_tasks import Drift, Menu, Tally, aim_at, train
from tasks import ZERO, Cue, Guess, PaysOne

import parl_agents as pa
from parl_agents.actors.policies import Publisher
from parl_agents.actors.workers import Host, Turns
from parl_agents.algorithms import A3C
from parl_agents.models import Model
from parl_agents.parts import Parts
from parl_agents.training.policy_learner import AsyncLearner

pytestmark = pytest.mark.usefixtures("no_curve")
SHORT = {"num_envs": 1, "rollout_steps": 5, "eval_episodes": 0}


def test_24_workers_in_two_processes_learn(capfd):
    settings = {"actors": 24, "actor_processes": 2, "steps": 8000, "lr": 2e-3, "quiet": False}
    run = train("a3c", Guess, normalize_observations=True, **settings)
    assert (run.summary["eval_return"], run.summary["backend"]) == (1, COMPILED)
    assert run.summary["updates"] + run.summary["dropped_gradients"] == run.summary["steps"] // 16
    assert max(float(row["staleness"]) for row in metrics(run.path)) > 5
    assert "in 2 processes" in capfd.readouterr().err


def test_recurrent_workers_learn_to_remember():
    settings = {"steps": 24_000, "num_envs": 8, "actors": 2, "entropy_weight": 0.02}
    run = train("a3c", Cue, recurrent=True, sequence_length=8, eval_episodes=60, **settings)
    assert run.summary["eval_return"] == 1


@pytest.mark.slow
def test_a_time_limit_bootstraps_in_the_workers():
    settled = {"steps": 8000, "lr": 0.02, "lr_end": 5e-4, "lr_decay_steps": 8000}
    run = train("a3c", PaysOne, normalize_rewards=True, **settled)
    assert run.agent.value(ZERO) == pytest.approx(10, rel=0.1)


@pytest.mark.parametrize(
    ("env", "settings"),
    [(Drift, {"frame_stack": 2}), (Menu, {}), (aim_at(spaces.Box(2, 6, ()), 3, 5), {})],
    ids=["continuous", "masked choices", "scalar"],
)
def test_workers_take_arrays_of_actions(env, settings):
    summary = train("a3c", env, steps=240, eval_episodes=0, **settings).summary
    assert summary["updates"] == summary["steps"] / 16 >= 15
    assert (summary["actor_restarts"], summary["backend"]) == (0, COMPILED)


class Level(Model):
    """All its weights move alike under `Stamped`, so weights of two versions differ."""

    def __init__(self):
        super().__init__()
        self.first, self.second = (self.create_parameter([50_000], is_bias=True) for _ in "12")

    def policy(self, obs):
        return obs * self.first[:2]

    def value(self, obs):
        return obs * self.second[:1]


class Stamped(A3C):
    def loss(self, batch):
        first, second = self.model.first, self.model.second
        spread = (first - second.mean()).abs().max() + (second - first.mean()).abs().max()
        outputs = {"level": first[0], "spread": spread, "drawn": batch.obs.sum()}
        outputs["entropy_weight"] = 0 * spread + self.entropy_weight
        return first.sum() + second.sum(), outputs


class Noise(Guess):
    def show(self, bit):
        return self.np_random.random(1, np.float32)


@pytest.mark.parametrize("limit", [None, 10])
def test_under_contention_each_gradient_counts_once_and_comes_from_whole_weights(
    limit, monkeypatch
):
    arrived, applied, levels, weights = [], [], [0.0], {}
    observe, apply = AsyncLearner.observe, pa.PolicyAgent.apply_gradient

    def observing(self, chunk):
        arrived.extend(chunk)
        observe(self, chunk)
        weights.setdefault(self.agent.alg.updates, []).append(self.agent.alg.entropy_weight)

    def applying(self, gradient):
        (one,) = [one for one in arrived[-12:] if one.gradient is gradient]
        applied.append((id(one), self.alg.updates - one.version))
        outputs = apply(self, gradient)
        levels.append(self.alg.model.first[0].item())
        return outputs

    monkeypatch.setattr(AsyncLearner, "observe", observing)
    monkeypatch.setattr(pa.PolicyAgent, "apply_gradient", applying)
    settings = SHORT | {"actors": 12, "actor_processes": 2, "steps": 1500, "max_staleness": limit}
    settings |= {"entropy_weight_end": 1, "decay_steps": 1500}
    summary = train(Stamped, Noise, "a3c", model=Level, **settings).summary

    assert len({one.outputs["drawn"] for one in arrived}) > 0.98 * len(arrived)
    assert len(arrived) == summary["steps"] / 5 == len(applied) + summary["dropped_gradients"]
    assert len(dict(applied)) == len(applied) == summary["updates"]
    assert 5 < max(age for _, age in applied) <= (limit or 240)
    assert summary["dropped_gradients"] > 0 or not limit
    for one in arrived:
        assert one.outputs["level"] == levels[one.version]
        assert one.outputs["spread"] < 0.004  # An update moves each weight by 0.01.
        sent = weights.get(one.version, []) + [0.01] * (one.version == 0)
        assert np.isclose(one.outputs["entropy_weight"], sent).any()


def test_a_hanging_worker_holds_up_no_other_in_its_process():
    run = train("a3c", Tally, env_kwargs={"trouble": "hang"}, steps=500, **SHORT)
    assert Path("happened").exists()
    assert (run.summary["actor_restarts"], run.summary["updates"] >= 100) == (0, True)
    processes = collections.Counter(path.name.split("-")[1] for path in Path().glob("worker-*"))
    assert list(processes.values()) == [3]


def test_a_worker_that_raises_is_replaced_with_its_process(capfd):
    run = train("a3c", Tally, env_kwargs={"trouble": "raise"}, steps=500, **SHORT)
    assert run.summary["actor_restarts"] == 1
    assert "ZeroDivisionError: the simulator broke" in capfd.readouterr().err
    assert {row["train_return"] for row in metrics(run.path)} - {""} == {"10"}
    assert run.summary["updates"] + run.summary["dropped_gradients"] == run.summary["steps"] / 5


def test_a_reward_that_no_run_accepts_ends_it():
    with pytest.raises(pa.UserError, match="reward nan"):
        train("a3c", Tally, env_kwargs={"trouble": "nan"}, steps=10**6, **SHORT)


@needs_compiler
@pytest.mark.parametrize("hangs", [True, False])
def test_only_a_worker_that_is_still_at_work_times_out(hangs, monkeypatch):
    agent = train("a3c", Tally, steps=5, actor_timeout_seconds=1000, **SHORT).agent
    host, clock, held = Host(agent, Tally, 1), time.monotonic, iter([True])
    _, form, weights = Publisher(agent, Parts(), host.examples()).snapshot()
    message = (None, pickle.loads(pickle.dumps(weights)), host.orders(agent, 0))
    release = threading.Event()

    def act(self, action):
        if next(held, False):
            release.wait()
        return ZERO, 1.0, False

    monkeypatch.setattr(Tally, "act", act)
    with contextlib.ExitStack() as cleanup:
        host.open(form, 0, 0, None, cleanup)
        cleanup.callback(release.set)
        heard = len(host.collect(*message))
        if not hangs:
            release.set()
        while heard + host._done.qsize() < 3 - hangs:
            time.sleep(0.01)
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 2000)  # A long progress check.
        with pytest.raises(TimeoutError) if hangs else contextlib.nullcontext():
            assert host.collect(*message)


def test_quick_rollouts_take_turns(monkeypatch):
    monkeypatch.setattr("parl_agents.actors.workers._LONGEST_TURN_SECONDS", 1000)
    turns, events = Turns(steps=10**9), []

    def play(_):
        with turns.taken():
            events.append("begin")
            time.sleep(0.002)
            events.append("end")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(play, range(12)))
    assert events == ["begin", "end"] * 12


def test_workers_that_wait_for_each_other_all_get_to_play():
    turns, everyone = Turns(steps=16), threading.Barrier(4, timeout=60)

    def play(_):
        with turns.taken():
            return everyone.wait()

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(play, range(40))) == sorted([0, 1, 2, 3] * 10)


class Branching(Model):
    def __init__(self, size, actions):
        super().__init__()
        self.actor, self.critic = nn.Linear(size, actions), nn.Linear(size, 1)

    def policy(self, obs):
        return self.actor(obs if float(obs.sum()) > -1e9 else -obs)

    def value(self, obs):
        return self.critic(obs)


def test_workers_run_paddle_for_a_model_that_does_not_compile():
    summary = train("a3c", Guess, model=Branching, lr=0.05, steps=1200).summary
    assert (summary["eval_return"], summary["backend"]) == (1, "eager")


def test_an_own_learn_is_refused():
    class Learning(A3C):
        def learn(self, columns):
            return self.update(columns)

    with pytest.raises(pa.UserError, match="Override that"):
        train(Learning, Guess, "a3c")
