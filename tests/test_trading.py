import datetime as dt
import functools
import math
from pathlib import Path

import numpy as np
import pytest
from conftest import ROOT, succeed
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st

import parl_agents as pa
from parl_agents.acting.greedy_play import evaluation_envs
from parl_agents.envs import EnvMaker
from parl_agents.evaluation import evaluation_seeds
from parl_agents.seeding import Purpose, Seeds
from parl_agents.trading import TradingEnv, command, compare
from parl_agents.trading.baselines import BASELINES, TWAP, play_baseline
from parl_agents.trading.comparison import Comparison, Estimate
from parl_agents.trading.markets import RecordedMarket
from parl_agents.trading.options import FileFormat
from parl_agents.trading.price_file import pinned, read_prices

FREE = {"spread_bps": 0, "fee_bps": 0, "impact_bps": 0}
OPENING = dt.datetime(2024, 1, 15, 9, 30)
HOLD, SLICE, HALF, ALL = 0, 1, 4, 5
UNTIMED = {"sessions": 0, "quiet": True, "eval_episodes": 4}


def price_file(prices, volumes=None, seconds=None, name="prices.csv"):
    seconds = range(0, 5 * len(prices), 5) if seconds is None else seconds
    columns = [[OPENING + dt.timedelta(seconds=s) for s in seconds], prices]
    columns += [volumes] if volumes else []
    rows = [",".join(map(str, row)) for row in zip(*columns, strict=True)]
    header = "time,price,volume" if volumes else "time,price"
    Path(name).write_text("\n".join([header, *rows]), encoding="utf-8")
    return name


class Scripted:
    def __init__(self, prices):
        self.prices = np.array(prices, float)

    def episode(self, rng, seed):
        return self.prices, None


def on_prices(prices, **options):
    env = TradingEnv(ticks=len(prices), **options)
    env.market = Scripted(prices)
    return env


def episode(env, actions, seed=0):
    """The observations, and the rewards."""
    first, _ = env.reset(seed=seed)
    steps = [env.step(action) for action in actions]
    assert [step[2] for step in steps] == [False] * (len(actions) - 1) + [True]
    return np.array([first, *(step[0] for step in steps)]), [step[1] for step in steps]


def test_it_is_a_gymnasium_environment_under_its_name():
    check_env(TradingEnv(), skip_render_check=True)
    assert pa.make_env("trading", env_kwargs={"ticks": 5}).unwrapped.options.ticks == 5


@pytest.mark.parametrize(
    ("options", "actions", "gain"),
    [
        # The market's average is 100.5, and a basis point is 0.01, of the first price.
        (FREE, [HOLD, HALF, HOLD, HOLD], -50),  # Half at 98, and the rest at 104.
        (FREE, [HOLD, HALF, ALL, ALL], 150),  # ALL is what is left.
        (FREE | {"side": "sell"}, [HOLD] * 4, 350),
        (FREE | {"reward": "sign"}, [HOLD] * 4, -1),
        (FREE | {"reward": "sign"}, [SLICE] * 4, 0),
        ({}, [ALL] * 4, 50 - 1 - 1 - 5),  # Half of the spread, the fee, and the impact.
        ({"quantity": 20_000}, [ALL] * 4, 50 - 1 - 1 - 10),
        ({"side": "sell"}, [HALF, HOLD, HALF, HOLD], -50 - 1 - 1 - 2.5),
        ({}, [HOLD] * 4, -350 - 7 * 1.04),
    ],
)
def test_the_one_reward_is_the_gain_over_the_average(options, actions, gain):
    _, rewards = episode(on_prices([100, 98, 100, 104], **options), actions)
    assert rewards == [0, 0, 0, pytest.approx(gain)]


def test_the_observation():
    observed, _ = episode(on_prices([100, 99.7, 99.8, 101], **FREE), [HALF, HOLD, HOLD, HOLD])
    # If the price stayed at 99.8, the average would be 99.825, against ours of 99.9.
    assert observed[2] == pytest.approx([0.5, 0.5, 0, 1 / 3, 2, -1, -0.75], abs=1e-5)


@settings(deadline=None, max_examples=50)
@given(data=st.data(), ticks=st.integers(2, 24), side=st.sampled_from(["buy", "sell"]))
def test_later_prices_change_no_earlier_observation(data, ticks, side):
    def lists(items):
        return data.draw(st.lists(items, min_size=ticks, max_size=ticks))

    prices, actions = np.array(lists(st.floats(50, 200))), lists(st.integers(0, 5))
    known = data.draw(st.integers(1, ticks - 1))
    changed = np.concatenate([prices[:known], 1.5 * prices[known:]])
    before, after = (episode(on_prices(p, side=side), actions)[0] for p in (prices, changed))
    assert np.array_equal(before[:known], after[:known])
    assert not np.array_equal(before[known], after[known])


@pytest.mark.parametrize("ticks", [7, 24, 100])
def test_twap_is_even_slicing(ticks):
    free, usual = TradingEnv(ticks=ticks, **FREE), TradingEnv(ticks=ticks)
    assert not play_baseline(BASELINES[TWAP], free, range(20)).any()
    observed, rewards = episode(usual, [SLICE] * ticks)
    assert np.diff(observed[:, 1]) == pytest.approx(-1 / ticks, abs=1e-6)
    assert rewards[-1] == pytest.approx(-2 - 5 / ticks, abs=0.01)


def mean_and_error(rule, **options):
    env, gains = TradingEnv(ticks=8, **FREE, **options), []
    for seed in range(6000):
        (obs, _), ended = env.reset(seed=seed), False
        while not ended:
            obs, reward, ended, _, _ = env.step(rule(obs))
        gains.append(reward)
    return np.mean(gains), np.std(gains) / math.sqrt(len(gains))


def on_dips(obs):
    return ALL if obs[3] > 0 else HOLD


@pytest.mark.parametrize("rule", [on_dips, lambda obs: ALL, lambda obs: HOLD])
def test_no_rule_gains_on_a_random_walk(rule):
    # So wild that a geometric drift, or a division by the average, would be over 5 errors.
    mean, error = mean_and_error(rule, market="random_walk", volatility_bps=1000)
    assert abs(mean) < 3 * error


def test_buying_dips_gains_where_prices_revert():
    mean, error = mean_and_error(on_dips)
    assert mean > 10 * error


def test_held_out_synthetic_prices_are_others_whatever_the_seed():
    def paths(envs):
        return {episode(envs, [HOLD] * 24, seed)[0].tobytes() for seed in range(20)}

    held_out = paths(TradingEnv(held_out=True))
    assert len(held_out) == 20
    assert not held_out & paths(TradingEnv())
    for name in ("trading", TradingEnv):
        assert paths(evaluation_envs(EnvMaker(name), 1).envs[0]) == held_out


def test_training_checks_and_reports_share_no_row_and_straddle_no_gap():
    seconds = [5 * row + 5400 * (row >= 6) + 70_000 * (row >= 39) for row in range(48)]
    name = price_file(range(1, 49), seconds=seconds)

    def starts(env, seeds):
        played = [env.market.episode(np.random.default_rng(seed), seed)[0] for seed in seeds]
        assert all(np.array_equal(np.diff(prices), [1, 1, 1]) for prices in played)
        return sorted(int(prices[0]) - 1 for prices in played)

    maker = EnvMaker("trading", {"prices": name, "ticks": 4, "held_out_share": 1 / 3})
    assert set(starts(maker.bare(), range(500))) == {0, 1, 2, *range(6, 25)}
    held_out = evaluation_envs(maker, 1).envs[0].unwrapped
    assert starts(held_out, [Seeds(0, Purpose.PROGRESS_CHECKS)[i] for i in range(2)]) == [28, 28]
    assert starts(held_out, evaluation_seeds(3, 0)) == [32, 39, 43]


def test_a_file_too_short_for_validation_is_checked_on_its_training_rows():
    env = TradingEnv(prices=price_file(range(1, 51)), ticks=8, held_out=True)
    checks, rng = Seeds(0, Purpose.PROGRESS_CHECKS), np.random.default_rng(0)
    played = {price for i in range(100) for price in env.market.episode(rng, checks[i])[0]}
    assert played == set(range(1, 41))


def test_an_underscore_is_not_part_of_a_price():
    with pytest.raises(pa.UserError, match="1_1"):
        TradingEnv(prices=price_file([*range(1, 200), "1_1"]))


@pytest.mark.parametrize(
    "timing",
    [{"sessions": 0}, {}, {"clock": "wall", "tick_seconds": 0.002, "deadline_seconds": 0.002}],
)
def test_the_best_checkpoint_is_chosen_on_other_prices_than_are_reported(
    timing, no_curve, monkeypatch
):
    played, draw = {}, RecordedMarket.episode

    def noted(market, rng, seed):
        prices, volumes = draw(market, rng, seed)
        played[seed] = set(prices)
        return prices, volumes

    monkeypatch.setattr(RecordedMarket, "episode", noted)
    settings = {"steps": 100, "eval_every_steps": 50, "eval_episodes": 20, "quiet": True} | timing
    name = price_file(range(1, 201))
    pa.train("a2c", "trading", prices=name, env_kwargs={"ticks": 2}, **settings)
    checks = Seeds(0, Purpose.PROGRESS_CHECKS)
    checked = set().union(*(played[checks[index]] for index in range(20, 40)))
    reported = set().union(*(played[seed] for seed in evaluation_seeds(20, 0)))
    assert (checked, reported) == (set(range(141, 161)), set(range(161, 201)))


@pytest.mark.parametrize(
    ("volumes", "options", "average"),
    [
        ([3, 1, 3, 1], {}, 101),
        ([0, 0, 0, 0], {}, 102),
        ([50, 51, 54, 55], {"cumulative_volume": True}, 101),
    ],
)
def test_volumes_weigh_the_average(volumes, options, average):
    name = price_file([100, 104] * 2, volumes)
    env = TradingEnv(prices=name, ticks=2, held_out=True, held_out_share=0.5, **FREE, **options)
    assert episode(env, [ALL, HOLD])[1][-1] == pytest.approx((average - 100) * 100)


def test_running_totals_are_recognised_though_they_start_again(capsys):
    name = price_file([1] * 40, [*range(3, 63, 3)] * 2)
    assert set(read_prices(name, FileFormat()).volumes[1:]) == {3}
    assert "cumulative_volume" in capsys.readouterr().err
    assert read_prices(name, FileFormat(cumulative_volume=False)).volumes.max() == 60


def test_copies_share_one_reading_until_the_file_changes(monkeypatch):
    pin = pinned(price_file(range(1, 200)))
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    first, second = (
        TradingEnv(**pin, held_out=True).market.episode(np.random.default_rng(), 0)[0] for _ in "ab"
    )
    assert np.shares_memory(first, second)
    price_file(range(1, 300), name=pin["prices"])
    with pytest.raises(pa.UserError, match="has changed since the run began"):
        TradingEnv(**pin)
    assert TradingEnv(prices=pin["prices"], held_out=True).market.distinct_episodes == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"spred_bps": 1}, "Did you mean 'spread_bps'"),
        ({"side": "short"}, "must be buy or sell, not 'short'"),
        ({"fee_bps": math.nan}, "fee_bps .* cannot be nan"),
        ({"ticks": 1}, "ticks .* cannot be 1"),
        ({"quantity": 1e9}, "move the price by over half"),
        ({"decimal": "comma"}, "decimal does nothing without prices"),
        ({"market": "random_walk", "half_life_ticks": 9}, "half_life_ticks does nothing"),
        ({"prices": "prices.csv", "market": "random_walk"}, "market does nothing"),
        ({"prices": "absent.csv"}, "no price file"),
        ({"prices": "prices.csv"}, "held-out part .* has no 24 rows"),
        ({"prices": "prices.csv", "held_out_share": 1}, "training part .* has no 24 rows"),
    ],
)
def test_mistaken_options_are_named(options, message):
    price_file(range(1, 50))
    with pytest.raises(pa.UserError, match=message):
        TradingEnv(**options)


def test_a_step_needs_an_episode_and_a_known_action():
    env = TradingEnv()
    with pytest.raises(pa.UserError, match="reset"):
        env.step(HOLD)
    env.reset(seed=0)
    with pytest.raises(pa.UserError, match="not -1"):
        env.step(-1)


def read(text, encoding="utf-8", **form):
    name = f"prices-{len(list(Path().glob('*.csv')))}.csv"
    Path(name).write_bytes(text.encode(encoding))
    return read_prices(name, FileFormat(**form))


PLAIN = """time,price,volume
2024-01-12 11:29:55,999.5,1200
2024-01-12 11:30:00,1001.25,30
2024-01-15 13:00:00,1000,0
2024-01-15 13:00:05,998.75,7
"""
CHINESE = PLAIN.replace("time,price,volume", "时间,最新价(元),成交量(手)")
HEADER, *ROWS = PLAIN.splitlines()
FILES = {
    "plain": (PLAIN, "utf-8"),
    "byte-order mark": (CHINESE, "utf-8-sig"),
    "GBK": (CHINESE.replace("最新价", "收盘价").replace("\n", "\r\n"), "gbk"),
    "UTF-16 and tabs": (CHINESE.replace(",", "\t"), "utf-16"),
    "decimal commas": (
        PLAIN.replace(",", ";").replace(".", ",").replace("1001", "1.001").replace("1200", "1.200"),
        "cp1252",
    ),
    "thousands": (PLAIN.replace("1001.25", '"$1,001.25"').replace("1200", "0.12万"), "utf-8"),
    "title and notes": (f"浦发银行 time, 5 s\n\n{CHINESE},,\n数据来源:通达信\n", "gbk"),
    "remark of several lines": (
        PLAIN.replace("volume", "volume,remark").replace(",30", ',30,"a\n""b""\n9:30,1,1"'),
        "utf-8",
    ),
    "empty rows": (PLAIN.replace("\n", "\r,,\r\r"), "utf-8"),
    "joined exports": ("\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]), "utf-8"),
    "newest first": ("\n".join([HEADER, *ROWS[::-1]]), "utf-8"),
    "out of order": ("\n".join([HEADER, *ROWS[2:], *ROWS[:2]]), "utf-8"),
    "date apart": (PLAIN.replace("time", "<DATE>,<TIME>").replace(" ", ","), "utf-8"),
    "date apart, in digits": (
        PLAIN.replace("time", "日期,时间").replace(" ", ",").replace("-", "").replace(":", ""),
        "utf-8",
    ),
}


def assert_is_plain(series):
    assert series.prices.tolist() == [999.5, 1001.25, 1000, 998.75]
    assert series.volumes.tolist() == [1200, 30, 0, 7]
    assert series.edges.tolist() == [0, 2, 4]


@pytest.mark.parametrize("block_size", [2, 1000])
@pytest.mark.parametrize("name", FILES)
def test_files_as_they_are_exported(name, block_size, monkeypatch):
    monkeypatch.setattr("parl_agents.csv_table._BLOCK_CHARACTERS", block_size)
    assert_is_plain(read(*FILES[name]))


@pytest.mark.parametrize(
    "spell",
    [
        "{:%Y/%m/%d %H:%M:%S.%f}".format,
        "{:%Y-%m-%dT%H:%M:%S}+08:00".format,
        "{:%d.%m.%Y %H:%M:%S}".format,
        "{0.month}/{0.day}/{0:%y %I:%M:%S %p}".format,
        '"{:%b %d, %Y %H:%M:%S}"'.format,
        "{0.year}年{0.month}月{0.day}日 {0.hour}时{0.minute}分{0.second}秒".format,
        "{:%Y%m%d%H%M%S}".format,
        "{:%H:%M:%S}".format,
        "{:%H%M%S}".format,
        lambda time: f"{time.timestamp():.0f}",
        lambda time: f"{time.timestamp():.0f}000",
        lambda time: str((time - dt.datetime(1899, 12, 30)) / dt.timedelta(1)),
    ],
)
def test_spellings_of_time(spell):
    rows = [spell(dt.datetime.fromisoformat(row[:19])) + row[19:] for row in ROWS]
    text = "\n".join([HEADER, *rows])
    assert_is_plain(read(text, max_gap_seconds=5.1))
    assert read(text, max_gap_seconds=4.9).edges.tolist() == [0, 1, 2, 3, 4]


def test_a_weekend_is_no_gap_in_daily_prices_but_a_holiday_is():
    days = [1, 2, 3, 4, 5, 8, 9, 17, 18]
    series = read("Date,Open,Close\n" + "".join(f"2024-01-{day:02},1,{day}\n" for day in days))
    assert (series.prices.tolist(), series.edges.tolist()) == (days, [0, 7, 9])


def test_rows_of_one_time_keep_their_order_when_the_newest_is_first():
    text = "time,price\n2024/1/2 9:31,4\n2024/1/2 9:31,3\n2024/1/2 9:30,2\n2024/1/2 9:30,1"
    assert read(text).prices.tolist() == [1, 2, 3, 4]


def test_what_is_ambiguous_needs_an_option():
    dates = "date,price\n01/02/2024,1\n02/01/2024,2\n"
    with pytest.raises(pa.UserError, match=r"line 2: in '01/02/2024'.*date_order"):
        read(dates)
    assert read(dates, date_order="day_first").prices.tolist() == [2, 1]
    assert read(dates, date_order="month_first").prices.tolist() == [1, 2]

    short_years = "date,price\n24/01/30,1\n24/01/31,2\n24/02/01,3\n"
    with pytest.raises(pa.UserError, match="year_first"):
        read(short_years)
    assert read(short_years, date_order="year_first").prices.tolist() == [1, 2, 3]

    amounts = "time;price\n9:30;999\n9:31;1.234\n"
    with pytest.raises(pa.UserError, match=r"line 3: the mark in '1.234'.*decimal"):
        read(amounts)
    assert read(amounts, decimal="comma").prices.tolist() == [999, 1234]
    assert read(amounts, decimal="point").prices.tolist() == [999, 1.234]


def test_a_doubt_that_changes_nothing_needs_none():
    series = read("time;price\n01/02/2024 9:30;3.456\n01/02/2024 9:31;3.457\n")
    assert series.prices[1] / series.prices[0] == pytest.approx(3457 / 3456)


def test_columns_of_other_names():
    text = PLAIN.replace(HEADER, "Zeit,Kurs,Umsatz")
    with pytest.raises(pa.UserError, match=r"no header .*'Zeit,Kurs,Umsatz'.*price_column"):
        read(text)
    names = {"time_column": "zeit", "price_column": "Kurs"}
    assert_is_plain(read(text, **names, volume_column="Umsatz"))
    with pytest.raises(pa.UserError, match="no column 'Menge'"):
        read(text, **names, volume_column="Menge")


@pytest.mark.parametrize("block_size", [2, 1000])
@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("2024-01-12 11:30:05,n/a,1", "'n/a' is not a price"),
        ("2024-01-12 11:30:05,0,1", "'0' is not a price"),
        ("2024-01-12 11:30:05,inf,1", "'inf' is not a price"),
        ("2024-01-12 11:30:05", "'' is not a price"),
        ("2024-01-12 11:30:05,5,-1", "'-1' is not a volume"),
        ("2024-01-12 11:30:05,999,5,1", "the row has 4 cells"),
        ("2024-02-30 11:30:05,5,1", "'2024-02-30 11:30:05' is not a date"),
        ("2024-01-12 11:61:05,5,1", "'2024-01-12 11:61:05' is not a date"),
        ('2024-01-12 11:30:05,5,"1', "the row does not end"),
        (",5,1", "'5 1' has no time"),
        ("########,5,1", "'######## 5 1' has no time"),
    ],
)
def test_a_bad_row_is_named_by_its_line(row, message, block_size, monkeypatch):
    monkeypatch.setattr("parl_agents.csv_table._BLOCK_CHARACTERS", block_size)
    with pytest.raises(pa.UserError, match=rf"\.csv, line 6: {message}"):
        read("\r\n".join(["A title", HEADER, *ROWS[:2], "", row, *ROWS[2:]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        (HEADER, "no rows of prices"),
        ("代码,时间,价格\nA,9:30,1\nB,9:30,2", "line 3: the row is of 'B'"),
        ("time,price\n1\n2,3,4", "line 3: the row has 3 cells"),
        ("time,close,close\n9:30,1,2", "several columns of prices"),
        ("time;price;volume\n9:30;1,5;2.5", "decimal points in one column"),
        (PLAIN * 9, "is over 0 MB"),
    ],
)
def test_files_that_are_refused(text, message, monkeypatch):
    monkeypatch.setattr("parl_agents.trading.price_file.MAX_FILE_BYTES", 1000)
    with pytest.raises(pa.UserError, match=message):
        read(text)


def test_intervals_are_students_and_leads_are_paired():
    twap = np.array([-100.0, 0.0, 100.0])
    comparison = Comparison({"agent": twap + np.array([4, 5, 6]), TWAP: twap})
    assert comparison.lead() == pytest.approx((5, 4.3027 / math.sqrt(3)), abs=1e-3)
    assert comparison.verdict() == "The agent beats TWAP."
    assert "do not tell" in Comparison({"agent": twap[::-1] + 5, TWAP: twap}).verdict()
    assert "loses" in Comparison({"agent": twap - np.array([4, 5, 6]), TWAP: twap}).verdict()
    assert str(Estimate.of(np.array([2.0]))) == "+2.00"


def test_the_agent_plays_the_baselines_episodes(no_curve, monkeypatch):
    name = price_file((100 + np.random.default_rng(0).random(1000)).round(2))
    run = pa.train("ppo", "trading", prices=name, env_kwargs={"reward": "sign"}, steps=1, **UNTIMED)

    def all_at_once(obs, state, explore):
        return np.full(len(obs["obs"]), ALL), None, {}

    monkeypatch.setattr(run.agent, "act", all_at_once)
    gains = compare(run).gains
    assert len(set(gains["agent"])) == len(gains["agent"]) == 200 // 24
    assert np.array_equal(gains["agent"], gains["all at once"])


def test_the_script_learns_to_beat_twap_and_resumes(no_curve, capsys, monkeypatch):
    flags = "--sessions 0 --num-envs 24 --rollout-steps 24 --gamma 1 --gae-lambda 0.5 --quiet"
    flags += " --eval-episodes 0"
    script = ROOT / "train" / "trading.py"
    out = succeed(script, "ppo", *flags.split(), "--steps", 20_000).stdout
    (run,) = Path("runs").glob("ppo_trading_*")
    assert "The agent beats TWAP." in out
    assert (run / "comparison.txt").read_text(encoding="utf-8") in out
    assert (run / "comparison.png").read_bytes().startswith(b"\x89PNG")

    (run / "comparison-2.png").write_bytes(b"mine")
    monkeypatch.setattr(command, "compare", functools.partial(compare, episodes=20))
    assert command.main(["--resume", str(run), "--steps", "21000"]) == 0
    assert "comparison-3.png" in capsys.readouterr().out
    assert (run / "comparison-2.png").read_bytes() == b"mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "CartPole-v1"], "use parl-agents train"),
        (["--epochs", "3"], "Unknown setting '--epochs'"),
        (["--algorithm", "ppo", "--epochs", "0"], "epochs must be"),
        (["--prices", "absent.csv"], "no price file"),
        (["--resume", "absent"], "not a run's folder"),
    ],
)
def test_the_script_reports_mistakes_and_leaves_nothing(words, message, no_curve, capsys):
    assert command.main(words) == 2
    assert message in capsys.readouterr().err
    assert not list(Path().iterdir())


def test_a_run_finds_its_prices_from_any_folder_and_knows_when_they_change(monkeypatch, no_curve):
    prices = (100 + np.random.default_rng(0).normal(0, 0.1, 1000)).round(2).tolist()
    file = Path(price_file(prices)).resolve()
    run = pa.train("a3c", "trading", prices="prices.csv", steps=1200, quiet=True).path.resolve()
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    before = pa.evaluate(run, episodes=5)
    moved = file.rename("moved.csv").resolve()
    assert pa.train(resume=run, steps=1500, prices="moved.csv").summary["steps"] >= 1500
    assert pa.evaluate(run, episodes=5).lengths == before.lengths
    price_file(prices[::-1], name=moved)
    with pytest.raises(pa.UserError, match="has changed since the run began"):
        pa.evaluate(run, episodes=5)
