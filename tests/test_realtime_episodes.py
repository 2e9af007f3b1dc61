"""Live episodes, their schedule and their rewards, with a scripted policy and no learner."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from realtime_tasks import PATIENCE, Counting, Recorded, eventually, scripted_hub, segments

import parl_agents as pa
from parl_agents.envs import EnvMaker
from parl_agents.errors import FullError
from parl_agents.realtime.clock import Rules
from parl_agents.realtime.sources import Clocked
from parl_agents.realtime.tally import Latencies


class SetClock:
    """A wall clock on which time passes only by waiting, or as a test says."""

    is_real, moment = True, 0.0

    def now(self):
        return self.moment

    def wait_until(self, moment, _):
        self.moment = max(self.moment, moment)


def steps_of(hub):
    return [step for segment in segments(hub) for step in segment.steps]


def test_ticks_keep_their_schedule_whatever_the_thinking_takes():
    clock, asked_at = SetClock(), []
    thinking = iter([30, 0, 70, 49, 99, 10] * 2)

    def think(_):
        asked_at.append(clock.moment)
        clock.moment += next(thinking)
        return 2

    hub = scripted_hub(think, clock, tick=100, deadline=50, default_action=0)
    source = Clocked(EnvMaker(Counting), hub.rules, clock, Counting())
    for _ in range(2):
        source.play(hub.open())
    assert asked_at == list(range(0, 1200, 100))
    steps = steps_of(hub)
    assert [step.reward for step in steps] == [2, 2, 0, 2, 0, 2] * 2  # It pays what it received.
    assert [step.action[0] for step in steps] == [2, 2, 0, 2, 0, 2] * 2
    assert [step.credited for step in steps] == [True, True, False, True, False, True] * 2
    assert hub.statistics()["missed_deadlines"] == 4


def test_ticks_that_a_slow_step_overruns_take_the_default_and_the_rest_are_on_schedule():
    clock, asked_at = SetClock(), []

    class Slow(Counting):
        def act(self, action):
            clock.moment += 260 * (self.t == 1)
            return super().act(action)

    def note(_):
        asked_at.append(clock.moment)
        return 2

    hub = scripted_hub(note, clock, tick=100, deadline=50, default_action=0)
    Clocked(EnvMaker(Slow), hub.rules, clock, Slow()).play(hub.open())
    assert asked_at == [0, 300, 400, 500]
    assert [step.reward for step in steps_of(hub)] == [2, 0, 0, 2, 2, 2]


def test_a_stuck_policy_holds_no_episode_and_its_late_answer_reaches_no_later_tick():
    clock, thinking, release = SetClock(), threading.Event(), threading.Event()

    def choose(obs):
        thinking.set()
        release.wait(PATIENCE)
        return obs[0]

    hub = scripted_hub(choose, clock, deadline=PATIENCE, default_action=0)
    episode = hub.open()
    while not thinking.is_set():
        assert (episode.act([2], since=0.05 - PATIENCE), episode.missed) == (0, True)
    release.set()
    assert (episode.act([1]), episode.missed) == (1, False)


def test_fills_out_of_order_repeated_and_after_the_end_reach_their_own_decisions_once():
    hub = scripted_hub(sessions=2)
    first, second = hub.open(), hub.open()
    for tick in range(3):
        first.act([tick])
        second.act([tick])
    first.reward(3, decision=2, key="c")
    second.reward(30, decision=2, key="c")
    first.reward(1, decision=0, key="a")
    first.reward(3, decision=2, key="c")
    first.end(keep_open=True)
    second.reward(10, decision=0)
    second.reward(5, decision=0)
    assert not hub.has_segments
    first.reward(2, decision=1, key="b")
    first.close()
    second.end()
    assert [[step.reward for step in one.steps] for one in segments(hub)] == [
        [1, 2, 3],
        [15, 0, 30],
    ]
    with pytest.raises(pa.ClosedError, match="keep_open"):
        second.reward(1, decision=1)


def test_rewards_that_threads_repeat_count_once():
    hub = scripted_hub()
    episode = hub.open()
    for tick in range(50):
        episode.act([tick])

    def report(seed):
        for decision in np.random.default_rng(seed).permutation(50):
            episode.reward(decision, decision, key=decision)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(report, range(4)))
    episode.end()
    assert [step.reward for step in steps_of(hub)] == list(range(50))


def test_asyncio_reports_a_reward_while_the_same_episode_waits_for_an_action():
    thinking, release = threading.Event(), threading.Event()

    def choose(obs):
        if obs[0]:
            thinking.set()
            assert release.wait(PATIENCE)
        return 2

    async def play(episode):
        await episode.act_async([0])
        action = asyncio.create_task(episode.act_async([1]))
        await asyncio.to_thread(thinking.wait, PATIENCE)
        episode.reward(7, decision=0)
        release.set()
        episode.end(reward=await action)

    hub = scripted_hub(choose)
    asyncio.run(play(hub.open()))
    assert [step.reward for step in steps_of(hub)] == [7, 2]


def test_a_reported_execution_replaces_the_action_and_counts_as_one_miss():
    hub = scripted_hub()
    episode = hub.open()
    for tick in range(3):
        episode.act([tick])
    episode.executed(1, decision=0)
    episode.executed(0, decision=1)
    episode.executed(2, decision=1)
    episode.end()
    assert [(s.action[0], s.credited) for s in steps_of(hub)] == [(1, True), (2, False), (1, True)]
    assert hub.statistics()["missed_deadlines"] == 1


def test_an_episode_that_is_left_is_cut_at_its_last_observation_and_not_scored():
    hub = scripted_hub()
    with hub.open() as episode:
        for tick in range(3):
            episode.act([tick], reward=tick)
    (segment,) = segments(hub)
    assert [step.reward for step in segment.steps] == [1, 2]
    assert segment.last_columns["obs"].item() == 2
    assert (segment.terminated, segment.outcome) == (False, None)
    assert hub.statistics()["cut_episodes"] == 1


def test_a_silent_episode_gives_up_its_session_and_a_heard_one_does_not():
    hub = scripted_hub(sessions=2, timeout=1000)
    silent, heard = hub.open(), hub.open()
    with pytest.raises(FullError, match="raise sessions"):
        hub.open()
    silent.heard_at -= 1001
    assert hub.open().session == silent.session
    assert heard.act([0]) == 1
    with pytest.raises(pa.ClosedError, match="silent"):
        silent.act([0])


def test_a_full_queue_drops_its_oldest_steps_and_counts_them(monkeypatch):
    monkeypatch.setattr("parl_agents.realtime.hub.MAX_QUEUED_STEPS", 20)
    hub = scripted_hub(segment_steps=5)
    episode = hub.open()
    for tick in range(200):
        episode.act([tick], reward=0)
    episode.end()
    assert [step.columns["obs"].item() for step in steps_of(hub)] == list(range(180, 200))
    row = hub.statistics(since_last_row=True)
    assert (row["dropped_steps"], row["queue_depth"]) == (180, 20)


def test_an_endless_episode_keeps_only_a_window_open(monkeypatch):
    monkeypatch.setattr("parl_agents.realtime.episode.REWARD_WINDOW", 10)
    hub = scripted_hub(segment_steps=5)
    episode = hub.open()
    for tick in range(31):
        episode.act([tick])
    assert len(steps_of(hub)) == 20
    episode.reward(1, decision=20)
    with pytest.raises(pa.UserError, match="settled"):
        episode.reward(1, decision=19)


def test_closing_interrupts_a_decision_in_the_middle_of_its_tick():
    asked = threading.Event()
    hub = scripted_hub(lambda _: asked.set() or 1, tick=1000, default_action=0, delay=900)
    with ThreadPoolExecutor(1) as threads:
        waiting = threads.submit(hub.open().act, [0])
        eventually(asked.is_set)
        hub.close()
        assert isinstance(waiting.exception(PATIENCE), pa.ClosedError)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda episode: episode.act([1, 2], reward=5), "shape"),
        (lambda episode: episode.act([np.nan], reward=5), "NaN"),
        (lambda episode: episode.act([1e30], reward=5), "within"),
        (lambda episode: episode.act([0], [1, 1, 0]), "first one had none"),
        (lambda episode: episode.act([0], reward="a"), "one number"),
        (lambda episode: episode.reward(np.inf), "inf"),
        (lambda episode: episode.reward(1, decision=1), "no decision 1"),
        (lambda episode: episode.reward(1, decision=-1), "no decision -1"),
        (lambda episode: episode.executed(3), "from 0 to 2"),
        (lambda episode: episode.executed([[1], [1, 2]]), "an action"),
        (lambda episode: episode.end(truncated=True, reward=5), "last observation"),
    ],
)
def test_a_bad_call_names_its_cause_and_changes_nothing(call, cause):
    hub = scripted_hub()
    episode = hub.open()
    episode.act([0])
    with pytest.raises(pa.UserError, match=cause):
        call(episode)
    episode.end(reward=1)
    assert [(step.reward, step.credited) for step in steps_of(hub)] == [(1, True)]


@pytest.mark.parametrize(
    ("rules", "cause"),
    [
        ({"tick": 1}, "default_action"),
        ({"tick": 1, "deadline": 2, "default_action": 0}, "above tick_seconds"),
        ({"tick": 0}, "above 0"),
    ],
)
def test_rules_that_cannot_hold_are_refused(rules, cause):
    with pytest.raises(pa.UserError, match=cause):
        Rules(**rules)


def test_a_polled_state_hands_over_the_previous_actions_reward_and_execution():
    system = Recorded(
        {"x": 0, "gain": 99}, {"x": 1, "gain": 1, "executed": 2}, {"x": 2}, {"x": 3, "gain": 5}
    )
    hub = scripted_hub()
    pa.Polled(lambda: system, 3, lambda state: [state["x"]], reward="gain").play(hub.open())
    assert [(step.action[0], step.reward) for step in steps_of(hub)] == [(2, 1), (1, 0), (1, 5)]


def test_a_polled_object_is_sent_no_late_action():
    system = Recorded({"x": 0}, {"x": 1, "reward": 1, "truncated": True})
    hub = scripted_hub(clock=SetClock(), deadline=PATIENCE, default_action=0, delay=PATIENCE + 1)
    pa.Polled(lambda: system, 3, lambda state: [state["x"]]).play(hub.open())
    (segment,) = segments(hub)
    assert (system.sent, segment.steps[0].action[0]) == ([], 0)
    assert (segment.terminated, segment.last_columns["obs"].item()) == (False, 1)


def test_a_polled_object_that_never_pays_is_told_how_to():
    source = pa.Polled(lambda: Recorded({"x": 0}, {"pnl": 1}), 3, lambda state: [state["x"]])
    with pytest.raises(pa.UserError, match=r"reward=KEY.* pnl"):
        source.play(scripted_hub().open())


def test_latency_percentiles_are_within_two_percent():
    latencies = Latencies()
    for milliseconds in range(1, 1001):
        latencies.add(milliseconds / 1000)
    assert list(latencies.percentiles().values()) == pytest.approx([500, 990, 1000], rel=0.021)
