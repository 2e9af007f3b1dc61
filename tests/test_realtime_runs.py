"""Runs that learn from live sessions."""

import contextlib
import itertools
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import paddle
import pytest
from conftest import ROOT, flags, metrics, start_python, succeed
from gymnasium import spaces
from realtime_tasks import (
    LINE,
    PATIENCE,
    SMALL,
    Aim,
    Counting,
    Desk,
    Guessing,
    eventually,
    guess_bit,
    live,
    train,
)
from tasks import Cue, Guess, Tempting, TemptingInObservation, Walk, guess_from

import parl_agents as pa
from parl_agents.acting.step_source import made_up_chunk
from parl_agents.agents.on_policy import OnPolicyAgent
from parl_agents.compile import program
from parl_agents.realtime.clock import Rules
from parl_agents.realtime.feed import LiveFeed
from parl_agents.runs import state_file
from parl_agents.runs.folder import RunFolder
from parl_agents.training.policy_learner import AsyncLearner

pytestmark = pytest.mark.usefixtures("no_curve")
VIRTUAL = {"sessions": 4, "clock": "virtual", "tick_seconds": 5, "default_action": 0}
LATE_AT_TIMES = VIRTUAL | {"deadline_seconds": 2.5, "decision_jitter_seconds": 1.5}  # 19%.


@pytest.fixture
def chunks(monkeypatch):
    """All that learners are handed."""
    seen, collect = [], LiveFeed.collect
    monkeypatch.setattr(
        LiveFeed, "collect", lambda *given: seen.append(collect(*given)) or seen[-1]
    )
    return seen


@pytest.fixture
def rollouts(monkeypatch):
    """All that actor-critics update on."""
    seen, update = [], OnPolicyAgent.update_on
    monkeypatch.setattr(
        OnPolicyAgent, "update_on", lambda agent, steps: seen.append(steps) or update(agent, steps)
    )
    return seen


def block(monkeypatch, owner, name):
    """Calls of this function wait from now on, until `release` is set."""
    entered, release, function = threading.Event(), threading.Event(), getattr(owner, name)

    def blocked(*arguments):
        entered.set()
        assert release.wait(PATIENCE)
        return function(*arguments)

    monkeypatch.setattr(owner, name, blocked)
    return entered, release


def guess_bits(agent, count):
    for _ in range(count):
        guess_bit(agent.open())


def joined(chunks, name):
    parts = (chunk.extras.get(name, getattr(chunk, name, None)) for chunk in chunks)
    return np.concatenate(list(parts)).ravel()


@pytest.mark.parametrize("algorithm", SMALL)
def test_each_algorithm_learns_despite_misses_and_logs_them(algorithm):
    run = train(algorithm, Guess, **LATE_AT_TIMES, steps=800, eval_episodes=20, log_every_steps=400)
    summary = run.summary
    assert summary["eval_return"] == 1
    assert 0.13 < summary["missed_deadlines"] / summary["decisions"] < 0.25
    row = metrics(run.path)[0]
    assert float(row["latency_p50_ms"]) < float(row["latency_p99_ms"]) == pytest.approx(6900, 0.4)
    assert 0 < float(row["missed_deadlines"]) < float(row["decisions"])
    assert float(row["queue_depth"]) > 0


DICT = spaces.Dict(bit=spaces.Discrete(2), noise=LINE)
IN_DICT = guess_from(DICT, *({"bit": bit, "noise": np.zeros(1, np.float32)} for bit in (0, 1)))


@pytest.mark.parametrize(
    ("algorithm", "env", "settings", "least"),
    [
        ("dqn", Cue, {"frame_stack": 6, "steps": 1500}, 1),
        ("ppo", Cue, {"frame_stack": 6, "steps": 2500}, 1),
        ("dqn", Tempting, {"default_action": 1, "prioritized": True}, 10),
        ("a3c", TemptingInObservation, {"default_action": 1}, 10),
        ("ppo", Aim, {"steps": 2000}, -0.2),
        ("a2c", IN_DICT, {}, 1),
        ("a2c", Guess, {"compile": False}, 1),
        ("a2c", Cue, {"recurrent": True, "sequence_length": 8, "steps": 4000}, 1),
        pytest.param("dqn", Cue, {"recurrent": True, "steps": 2000}, 1, marks=pytest.mark.slow),
    ],
)
def test_each_kind_of_task_is_learned(algorithm, env, settings, least):
    settings = LATE_AT_TIMES | {"steps": 600, "eval_episodes": 20} | settings
    assert train(algorithm, env, **settings).summary["eval_return"] >= least


def test_a_default_action_that_the_mask_forbids_leaves_learning_finite():
    class ForbidsZero(Counting):
        def info(self):
            return {"action_mask": [0, 1, 1]}

    run = train("ppo", ForbidsZero, **LATE_AT_TIMES, steps=600, eval_episodes=1)
    assert run.summary["eval_return"] == 12


@pytest.mark.parametrize("algorithm", ["a3c", "ppo", "dqn"])
def test_learning_sees_the_executed_action(algorithm, chunks):
    run = train(algorithm, Counting, **LATE_AT_TIMES, steps=200, eval_episodes=0)
    assert run.summary["missed_deadlines"] > 10
    assert np.array_equal(joined(chunks, "action"), joined(chunks, "reward"))
    if algorithm != "dqn":
        defaults = joined(chunks, "action")[~joined(chunks, "credited")]
        assert len(defaults) > 10
        assert not defaults.any()


@pytest.mark.parametrize("algorithm", ["a3c", "ppo"])
def test_a_default_earns_the_policy_no_credit(algorithm):
    settings = VIRTUAL | {"default_action": 2, "decision_delay_seconds": 6, "eval_episodes": 0}
    run = train(algorithm, Counting, **settings, steps=300, normalize_observations=False)
    assert run.summary["missed_deadlines"] == run.summary["decisions"]
    first = state_file.read_state(next((run.path / "checkpoints").glob("step-0000000000.*")))
    before, after = (state["layers"]["model"] for state in (first["agent"], run.agent.state_dict()))
    moved = {name for name in before if not np.array_equal(before[name], after[name])}
    assert moved
    assert moved == {name for name in before if "value" in name or "critic" in name}


def test_ppo_learns_with_the_probabilities_of_when_it_acted(rollouts):
    with live("ppo", sessions=2, clock="virtual") as agent:
        old = agent.open()
        old.act([1.0])
        old.end(keep_open=True)
        guess_bits(agent, 400)
        rollouts.clear()
        old.reward(0.125)
        old.close()
        guess_bits(agent, 40)
    reward, log_prob = (np.hstack([vars(r)[k] for r in rollouts]) for k in ("reward", "log_prob"))
    assert np.exp(log_prob[reward == 0.125].item()) == pytest.approx(0.5, abs=0.05)
    assert np.exp(log_prob[reward == 1]).min() > 0.7


@pytest.mark.parametrize("algorithm", ["a3c", "ppo", "dqn"])
def test_acting_goes_on_while_an_update_is_stuck_and_what_is_dropped_is_counted(
    algorithm, monkeypatch
):
    monkeypatch.setattr("parl_agents.realtime.hub.MAX_QUEUED_STEPS", 100)
    for patience in ("_BEHIND_SECONDS", "_LAST_LEARNING_SECONDS"):
        monkeypatch.setattr(f"parl_agents.realtime.feed.{patience}", 0)
    with live(algorithm, sessions=1, deadline_seconds=30, default_action=0) as agent:
        is_dqn = algorithm == "dqn"
        owner, name = (pa.DQNAgent, "update_from") if is_dqn else (OnPolicyAgent, "update_on")
        entered, release = block(monkeypatch, owner, name)
        while not entered.is_set():
            guess_bits(agent, 1)
        threads = threading.active_count()
        guess_bits(agent, 500)
        assert threading.active_count() <= threads
        release.set()
    summary = agent.result().summary
    assert summary["missed_deadlines"] == 0
    assert summary["dropped_steps"] >= 400
    assert summary["steps"] + summary["dropped_steps"] == summary["decisions"]
    skipped = {"dqn": "skipped_updates", "ppo": "skipped_steps", "a3c": "dropped_gradients"}
    assert summary[skipped[algorithm]] > 0


def test_sessions_go_on_while_a_save_is_stuck(monkeypatch):
    played, stuck = [], []

    class Noted(Guessing):
        def play(self, episode):
            eventually(lambda: stuck or len(played) < 50)  # Some steps are left for the save.
            guess_bit(episode)
            played.append(episode)

    def slow_save(*arguments, save=state_file.safetensors.numpy.save_file):
        if played and not stuck:
            stuck.append(len(played))
            eventually(lambda: len(played) > stuck[0] + 100)
        save(*arguments)

    monkeypatch.setattr(state_file.safetensors.numpy, "save_file", slow_save)
    train("dqn", Noted, sessions=2, steps=200, checkpoint_every_steps=40)
    assert stuck


def test_steps_on_both_sides_of_skipped_ones_are_not_joined(monkeypatch, rollouts):
    behind, make = itertools.chain([False, True, True], itertools.repeat(False)), LiveFeed._chunk
    monkeypatch.setattr(LiveFeed, "_chunk", lambda feed, one, _: make(feed, one, next(behind)))
    with live("a2c", sessions=1, rollout_steps=32, clock="virtual") as agent:
        for number in range(3):
            episode = agent.open()
            for _ in range(32):
                episode.act([number], reward=0)
            episode.end()
    steps = rollouts[0]
    assert steps.inputs["obs"].ravel().tolist() == [0] * 16 + [1] * 16
    assert not steps.continues[15]


def test_virtual_time_stands_still_during_an_update(monkeypatch):
    with (
        live("a2c", sessions=1, clock="virtual", deadline_seconds=1e-6, default_action=0) as agent,
        ThreadPoolExecutor(1) as threads,
    ):
        entered, release = block(monkeypatch, OnPolicyAgent, "update_on")
        playing = threads.submit(guess_bits, agent, 20)
        assert entered.wait(PATIENCE)
        threading.Event().wait(0.2)
        assert agent.statistics()["decisions"] == 8
        release.set()
        playing.result()
    assert agent.result().summary["missed_deadlines"] == 0


def test_a_frozen_policy_plays_the_same_on_both_clocks(chunks, monkeypatch):
    monkeypatch.setattr(Rules, "allowed", PATIENCE)  # So that a busy machine misses nothing.
    played = {}
    for clock in ("virtual", "wall"):
        settings = {"sessions": 3, "clock": clock, "tick_seconds": 0.002, "default_action": 0}
        train("a2c", Walk, **settings, rollout_steps=10_000, steps=400, eval_episodes=0)
        played[clock] = [
            [
                step
                for chunk in chunks
                if chunk.first_stream == session
                for step in np.dstack([chunk.obs["obs"], chunk.action, chunk.reward]).tolist()
            ]
            for session in range(3)
        ]
        chunks.clear()
    sessions = zip(*played.values(), strict=True)
    pairs = [pair for both in sessions for pair in zip(*both, strict=False)]
    assert len(pairs) > 200
    assert all(virtual == wall for virtual, wall in pairs)


@pytest.mark.parametrize("algorithm", ["a3c", "dqn"])
def test_a_virtual_run_goes_live_with_its_policy_and_settings(algorithm, chunks):
    trained = train(algorithm, Guess, **LATE_AT_TIMES, steps=800, eval_episodes=1)
    chunks.clear()
    run = pa.train(algorithm, Guessing, init=str(trained.path), clock="wall", steps=30, quiet=True)
    assert joined(chunks, "reward").mean() > 0.8
    config = run.config
    assert (config.sessions, config.hidden, config.deadline_seconds) == (4, (16,), 2.5)
    assert (config.decision_jitter_seconds, config.eval_episodes) == (0, 0)


@pytest.mark.parametrize("algorithm", ["a3c", "ppo", "dqn"])
def test_a_resumed_run_goes_on_with_its_policy_its_counts_and_new_episodes(algorithm, chunks):
    seeds = []

    class Noted(Guess):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    first = train(algorithm, Noted, **VIRTUAL, steps=600, eval_episodes=0)
    chunks.clear()
    second = pa.train(algorithm, Noted, resume=first.path, steps=700)
    assert joined(chunks[:30], "reward").mean() > 0.8
    assert second.summary["decisions"] == len(seeds) == len(set(seeds)) == 700


def test_no_real_episode_is_spent_on_checks_or_evaluation(capsys):
    desks = []
    source = pa.Polled(lambda: desks.append(Desk()) or desks[-1], action_space=2)
    settings = {"tick_seconds": 600, "default_action": 0, "eval_every_steps": 10, "quiet": False}
    run = train("a3c", source, steps=30, **settings)
    assert (len(desks), run.summary["episodes"], run.summary["eval_return"]) == (10, 10, None)
    assert "30 steps take about 5:00:00" in capsys.readouterr().err


def test_an_environment_on_the_wall_clock_is_reset_only_for_its_episodes():
    resets = []

    class Noted(Counting):
        def begin(self):
            resets.append(self)
            return super().begin()

    train("dqn", Noted, tick_seconds=0.005, default_action=0, steps=12)
    assert len(resets) == 2


def test_a_sessions_unfinished_rollout_outlasts_a_resume():
    agent = pa.train("a3c", "CartPole-v1", steps=1, eval_episodes=0, **VIRTUAL).agent
    stopped, resumed = (AsyncLearner(agent, agent.config) for _ in range(2))
    chunk, updates = made_up_chunk(agent, 1, steps=10), agent.alg.updates
    chunk.extras["version"] = np.full((10, 1), updates)
    stopped.observe(chunk)
    resumed.load_state_dict(stopped.state_dict())
    resumed.observe(chunk)
    assert agent.alg.updates == updates + 1  # A rollout has 16 steps.


def test_24_polled_objects_teach_a3c_and_are_evaluated_when_asked():
    source = pa.Polled(Desk, action_space=2)
    run = train("a3c", source, sessions=24, clock="virtual", steps=1500, eval_episodes=5)
    assert run.summary["eval_return"] == 3
    assert pa.evaluate(run.path, source, episodes=3).returns == (3, 3, 3)
    with pytest.raises(pa.UserError, match="was trained on"):
        pa.evaluate(run.path, Guessing)


def test_a_model_that_does_not_compile_acts_in_many_threads_while_it_learns(monkeypatch):
    class Summing(paddle.nn.Layer):
        def __init__(self, inputs, actions):
            super().__init__()
            self.layer = paddle.nn.Linear(1, 3)

        def policy(self, x):
            return self.layer(x)[:, :2].cumsum(axis=1)

        def value(self, x):
            return self.layer(x)[:, 2]

    def trace_only_before_acting(*given, trace=program.trace):
        assert not played, "eager Paddle may crash beside a trace"
        return trace(*given)

    class Noted(Guessing):
        def play(self, episode):
            played.append(guess_bit(episode))

    played = []
    monkeypatch.setattr(program, "trace", trace_only_before_acting)
    settings = {name: value for name, value in SMALL["a3c"].items() if name != "hidden"}
    run = pa.train("a3c", Noted, model=Summing, sessions=4, clock="virtual", steps=600,
                   eval_episodes=0, **settings)  # fmt: skip
    assert (run.summary["session_restarts"], run.summary["backend"]) == (0, "eager")
    played.clear()
    assert pa.evaluate(run.agent, Guessing, episodes=10).mean_return == 1


@pytest.mark.parametrize("fault", ["crash", "exit", "stall", "return"])
def test_a_failing_session_is_cut_and_restarted_and_leaves_the_rest_alone(fault, chunks):
    made, closed, back = [], threading.Event(), threading.Event()

    class Fragile(Guessing):
        def __init__(self):
            made.append(self)

        def play(self, episode):
            if self is not made[0]:
                if self is not made[1]:
                    back.set()
                back.wait(PATIENCE)
                guess_bit(episode)
                return
            episode.act([5])
            episode.act([6], reward=7)
            if fault == "stall":
                episode.heard_at -= 1000
                closed.wait(PATIENCE)
            elif fault != "return":
                raise ConnectionError if fault == "crash" else SystemExit

        def close(self):
            closed.set()

    summary = train("dqn", Fragile, sessions=2, steps=50).summary
    assert (summary["session_restarts"], summary["cut_episodes"], len(made)) == (1, 1, 3)
    (cut,) = (chunk for chunk in chunks if chunk.reward.item() == 7)
    assert (cut.terminated.item(), cut.next_obs["obs"].item(), cut.episodes) == (False, 6, [])
    assert summary["episodes"] == summary["steps"] - 1


@pytest.mark.parametrize(("is_cut", "value"), [(True, 10), (False, 1)])
def test_a_cut_episodes_value_goes_on(is_cut, value):
    with live("dqn", sessions=1, clock="virtual", lr=0.03, n_step=1) as agent:
        for _ in range(1200 if is_cut else 300):
            with agent.open() as episode:
                episode.act([0])
                episode.act([0], reward=1) if is_cut else episode.end(reward=1)
    assert agent.result().agent.q_values([0]).max() == pytest.approx(value, rel=0.1)


def test_a_run_whose_sessions_all_keep_failing_is_saved_and_names_the_cause():
    class Broken(Counting):
        def act(self, action):
            raise ConnectionError("no broker")

    with pytest.raises(pa.UserError, match=r"(?s)no broker.*--resume"):
        train("a2c", Broken, **VIRTUAL)


def test_weights_that_have_diverged_never_act(monkeypatch):
    update = OnPolicyAgent.update_on

    def diverge(agent, steps):
        steps.reward[:] = np.nan
        return update(agent, steps)

    monkeypatch.setattr(OnPolicyAgent, "update_on", diverge)
    got = []

    class Noted(Aim):
        def step(self, action):
            got.append(action)
            return self.begin(), 0.0, True, False, {}

    with pytest.raises(pa.UserError, match="nan"):
        train("a2c", Noted, **VIRTUAL, normalize_rewards=False)
    assert np.isfinite(got).all()


def test_own_threads_teach_an_agent_which_then_only_answers():
    def control(_):
        with contextlib.suppress(pa.ClosedError):
            guess_bits(agent, 10_000)

    with (
        live("ppo", sessions=3, clock="virtual", steps=600) as agent,
        ThreadPoolExecutor(3) as pool,
    ):
        list(pool.map(control, range(3)))
    assert not agent.running
    with pa.live(run=agent.result().path) as served:
        assert [served.open().act([x]) for x in (-1, 1)] == [0, 1]


def test_closing_learns_the_steps_of_open_episodes():
    with live("dqn", sessions=50) as agent:
        for episode in [agent.open() for _ in range(50)]:
            for _ in range(3):
                episode.act([0])
    summary = agent.result().summary
    assert (summary["steps"], summary["skipped_updates"]) == (100, 0)


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_ctrl_c_keeps_the_queued_steps_and_those_of_running_episodes(algorithm, monkeypatch):
    monkeypatch.setattr("parl_agents.realtime.feed._LAST_LEARNING_SECONDS", PATIENCE)
    played, collect = threading.Event(), LiveFeed.collect

    class Long(Guessing):
        def play(self, episode):
            for _ in range(204):
                episode.act([0], reward=0)
            played.set()
            episode.wait_until(np.inf)

    def interrupted(*given):
        chunk = collect(*given)
        assert played.wait(PATIENCE)
        signal.raise_signal(signal.SIGINT)
        return chunk

    monkeypatch.setattr(LiveFeed, "collect", interrupted)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, Long, out="run")
    saved = RunFolder("run").read_latest(["learner"])["learner"]
    assert saved["steps"] == 203  # The last decision has no next observation.
    assert saved.get("skipped_updates", 0) == saved.get("skipped_steps", 0) == 0


def test_closing_during_a_check_keeps_the_steps_of_open_episodes():
    with live("dqn", sessions=2, clock="virtual", eval_episodes=1, eval_every_steps=4) as agent:
        left_open = agent.open()
        for _ in range(4):
            left_open.act([0])
        guess_bits(agent, 4)
        eventually(lambda: agent._hub._exam_seeds)
    assert agent.result().summary["steps"] == 4 + 3


def test_one_source_object_is_played_itself():
    class Counts(Guessing):
        episodes = 0

        def play(self, episode):
            self.episodes += 1
            guess_bit(episode)

    train("a2c", source := Counts(), steps=5)
    assert source.episodes == 5


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (Guess, {"sessions": 2}, "needs tick_seconds"),
        (Guess, {"tick_seconds": 1}, "default_action"),
        (Guess, VIRTUAL | {"default_action": 2}, "default_action does not fit"),
        (Guess, VIRTUAL | {"num_envs": 2}, "Set only sessions"),
        (Guess(), VIRTUAL, "One object"),
        (Guessing(), {"sessions": 2}, "One object"),
        (Guessing, {"num_envs": 2}, "in place of num_envs"),
        (lambda: Guessing(), {}, "set sessions"),  # noqa: PLW0108
        (pa.LiveSource, {}, "action_space"),
        (Desk, {}, r"Polled\(Desk"),
    ],
)
def test_mistakes_name_their_fix_and_leave_no_folder(env, settings, cause):
    with pytest.raises(pa.UserError, match=cause):
        train("ppo", env, **settings)
    assert not Path("runs").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal")
def test_ctrl_c_saves_and_returns_in_the_middle_of_a_tick():
    words = flags({"sessions": 2, "tick-seconds": 1000, "default-action": 0, "out": "run"})
    with start_python("-m", "parl_agents", "train", "a3c", *words) as process:
        try:
            eventually(lambda: process.poll() is not None or Path("run/metrics.csv").exists())
            process.send_signal(signal.SIGINT)
            _, errors = process.communicate(timeout=PATIENCE)
        finally:
            process.kill()
    assert process.returncode == 130, errors
    assert "--resume run" in errors


def test_a_program_that_never_closes_is_saved_and_can_use_paddle_after_a_run():
    script = """if True:
        import gymnasium, parl_agents as pa
        spaces = gymnasium.spaces.Box(0, 1, (1,)), 2
        def play(out):
            agent = pa.live("a2c", *spaces, out=out)
            episode = agent.open()
            episode.act([0])
            episode.end()
            return agent
        with play("closed") as agent:
            pass
        agent.result().agent.predict([[0], [1], [1]])
        play("left")
    """
    succeed("-c", script)
    assert float(metrics("left")[-1]["steps"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("example", ["live_loop", "live_market"])
def test_example_runs(example):
    assert succeed(ROOT / "examples" / f"{example}.py").stdout
