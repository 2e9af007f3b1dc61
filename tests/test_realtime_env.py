"""Live sources as Gymnasium environments."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from realtime_tasks import LINE, PATIENCE, Counting, Desk, Guessing, eventually, train
from tasks import Tempting

import parl_agents as pa


class Undeclared(pa.LiveSource):
    action_space = 2

    def play(self, episode):
        for tick in range(3):
            episode.act({"tick": tick, "book": [1.0, 2.0], "action_mask": [1, 1]}, reward=tick)
        episode.end()


class Structured(pa.LiveSource):
    observation_space = spaces.Tuple([spaces.Discrete(3), LINE])
    action_space = spaces.Box(-1, 1, (2,))

    def play(self, episode):
        for tick in range(2):
            episode.act([tick, [0.5]])
        episode.end([2, [0.5]], truncated=True)


class Shows(Counting):
    def act(self, action):  # A busy machine may miss a tick, which must change nothing here.
        return self.begin(), 0.0, False


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize(
    ("source", "rules"),
    [
        (Guessing, {}),
        (Undeclared, {}),
        (Structured, {}),
        (pa.Polled(Desk, 2), {}),
        (Shows, {"tick_seconds": 0.02, "default_action": 0}),
    ],
)
def test_every_kind_of_source_passes_gymnasiums_check(source, rules):
    with contextlib.closing(pa.LiveEnv(source, **rules)) as env:
        if rules:  # Whether a tick is missed is not repeatable, and `info` would show it.
            step = env.step
            env.step = lambda action: (*step(action)[:4], {})
        check_env(env, skip_render_check=True, skip_close_check=True)


def test_the_episode_that_shows_the_observations_form_is_the_first_one_played():
    desks = []
    source = pa.Polled(lambda: desks.append(Desk()) or desks[-1], 2)
    with contextlib.closing(pa.LiveEnv(source)) as env:
        obs, _ = env.reset()
        assert sorted(obs) == ["book", "tick"]
        results = [env.step(action)[1:4] for action in (1, 0, 1)]
        assert results == [(0, False, False), (0, False, False), (2, True, False)]
        assert len(desks) == 1
        with pytest.raises(pa.UserError, match="reset"):
            env.step(0)
        env.reset()
    assert [desk.is_stopped for desk in desks] == [True, True]


def test_a_late_step_is_dropped_and_brings_the_rewards_of_the_missed_ticks():
    got = []

    class Logged(Counting):
        def act(self, action):
            got.append(action)
            return *super().act(action)[:2], False

    with contextlib.closing(pa.LiveEnv(Logged, tick_seconds=0.05, default_action=1)) as env:
        first = int(env.reset()[0][0])
        eventually(lambda: len(got) >= first + 2)
        obs, reward, _, _, info = env.step(2)
    assert 2 not in got
    assert info["executed"] == 1
    assert min(reward, info["missed"]) >= obs[0] >= first + 2


def test_masks_come_in_the_info():
    with contextlib.closing(pa.LiveEnv(Undeclared)) as env:
        assert env.action_space.sample(env.reset()[1]["action_mask"]) in (0, 1)


def test_the_sources_error_is_raised_by_step_and_reset_starts_afresh():
    class Breaks(Guessing):
        def play(self, episode):
            episode.act([0])
            raise ConnectionError("gone")

    with contextlib.closing(pa.LiveEnv(Breaks)) as env:
        for _ in range(2):
            env.reset()
            with pytest.raises(ConnectionError, match="gone"):
                env.step(0)


def test_close_returns_in_the_middle_of_a_tick():
    stepped = threading.Event()

    class Tells(Counting):
        def act(self, action):
            stepped.set()
            return super().act(action)

    env = pa.LiveEnv(Tells, tick_seconds=1000, default_action=0)
    with ThreadPoolExecutor(2) as threads, contextlib.closing(env):
        threads.submit(env.reset).result(PATIENCE)
        step = threads.submit(env.step, 1)
        assert stepped.wait(PATIENCE)
        threads.submit(env.close).result(PATIENCE)
        assert step.result(PATIENCE)[2:4] == (False, True)


@pytest.mark.parametrize(
    ("source", "rules", "cause"),
    [
        (Desk, {}, r"Polled\(Desk"),
        (Tempting, {}, "tick_seconds"),
        (Tempting, {"tick_seconds": 1, "default_action": 3}, "default_action does not fit"),
    ],
)
def test_mistakes_name_their_fix(source, rules, cause):
    with pytest.raises(pa.UserError, match=cause):
        pa.LiveEnv(source, **rules)


def test_an_ordinary_run_learns_from_it(no_curve):
    with contextlib.closing(pa.LiveEnv(Guessing)) as env:
        run = train("dqn", env, steps=300, eval_episodes=10)
    assert run.summary["eval_return"] == 1
