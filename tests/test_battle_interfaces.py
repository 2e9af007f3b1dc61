"""The batched, SMAC and PettingZoo interfaces, replays, and the simulator as installed."""

import json
import os
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pytest
from conftest import ROOT, succeed
from PIL import Image

import parl_agents as pa
from parl_agents.battle import BattleEnv, parallel_env, scripted
from parl_agents.battle.teams import BattleTeams
from parl_agents.errors import UserError

STANDOFF = "limit: 3\nallies: [{unit: marine}]\nenemies: [{unit: spine_crawler}]\n"


@pytest.fixture
def standoff():
    Path("standoff.yaml").write_text(STANDOFF)
    return "standoff.yaml"


@pytest.mark.parametrize("continuing", [False, True])
def test_a_time_out_is_a_cut_only_if_asked(standoff, continuing):
    teams = BattleTeams(1, standoff, continuing_episode=continuing)
    teams.reset([0])
    endings = [teams.step([[1]], [True])[1] for _ in range(3)]
    assert endings[:2] == [{}, {}]
    assert endings[2][0].terminated != continuing
    assert ("episode_limit" in endings[2][0].info) == continuing
    with pytest.raises(UserError, match="Call reset"):
        teams.step([[1]], [True])


@pytest.mark.parametrize("action", [0, 6, 9, -1])
def test_an_illegal_action_changes_nothing(action):
    teams = BattleTeams(2, "3m")
    teams.reset([0, 1])
    before = teams.units.copy()
    with pytest.raises(UserError, match=f"Agent 2 cannot take action {action}"):
        teams.step([[2, 2, 2], [2, 2, action]], [True, True])
    with pytest.raises(UserError, match="shape"):
        teams.step([[2, 2, 2]], [True, True])
    assert (teams.units == before).all()


def test_stock_and_loosely_typed_env_args_are_taken():
    stock = {"game_version": None, "heuristic_ai": False, "window_size_x": 1920, "debug": False}
    for difficulty in 7, "7":
        BattleTeams(1, "3m", difficulty=difficulty, **stock)
    teams = BattleTeams(1, "3m", reward_win="1e2", seed=np.int64(3), replay_dir=Path("here"))
    assert teams.scenario.max_reward == 265


@pytest.mark.parametrize(
    ("env_args", "message"),
    [
        ({"difficulty": "A"}, "one opponent"),
        ({"game_version": "4.10"}, "only in StarCraft II"),
        ({"heuristic_ai": True}, "scripted"),
        ({"reward_spars": True}, "Did you mean 'reward_sparse'"),
        ({"reward_win": float("nan")}, "reward_win in env_args cannot be nan"),
        ({"step_mul": 0}, "step_mul"),
        ({"reward_win": -165}, "cannot be scaled"),
        ({"replay_prefix": "../up"}, "replay_dir"),
    ],
)
def test_bad_env_args_are_explained(env_args, message):
    with pytest.raises(UserError, match=message):
        BattleTeams(1, "3m", **env_args)


def smac_episode(env):
    obs, state = env.reset()
    kept, total, terminated = state.copy(), 0, False
    while not terminated:
        actions = [4 if mask[4] and not any(mask[6:]) else np.flatnonzero(mask)[-1]
                   for mask in env.get_avail_actions()]  # fmt: skip
        reward, terminated, info = env.step(actions)
        total += reward
    assert (state == kept).all()
    return obs, total, info


def test_the_smac_interface():
    env = BattleEnv(map_name="3m", seed=4)
    assert env.get_env_info() == {
        "state_shape": 48,
        "obs_shape": 30,
        "n_actions": 9,
        "n_agents": 3,
        "episode_limit": 60,
        "agent_features": ["health", "energy/cooldown", "rel_x", "rel_y"],
        "enemy_features": ["health", "rel_x", "rel_y"],
    }
    with pytest.raises(UserError, match="Call reset"):
        env.get_obs()
    (first, _, _), (second, total, info) = smac_episode(env), smac_episode(env)
    assert (info["battle_won"] is True, info["dead_enemies"], total) == (True, 3, pytest.approx(20))
    assert not np.array_equal(first, second)
    assert np.array_equal(first, BattleEnv("3m", seed=4).reset()[0])
    assert env.get_stats()["battles_game"] == 2
    blocks = env.get_state_dict()
    assert [block.shape for block in blocks.values()] == [(3, 4), (3, 3), (3, 9)]
    assert not blocks["enemies"].any()
    assert len(np.unique(env.render().reshape(-1, 3), axis=0)) > 3
    assert len(data_of(env.save_replay()[0])["episodes"]) == 1
    recording = BattleEnv("3m", record=True)
    smac_episode(recording), smac_episode(recording)
    assert len(data_of(recording.save_replay()[0])["episodes"]) == 2


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["3m", "MMM2", "1c3s5z"])
def test_pettingzoo_accepts_it(name):
    checks = pytest.importorskip("pettingzoo.test")
    checks.parallel_api_test(parallel_env(name), num_cycles=200)
    checks.parallel_seed_test(lambda: parallel_env(name))
    env = parallel_env(name)
    env.reset(seed=0)
    while env.agents:
        obs = env.step({agent: env.action_space(agent).sample() for agent in env.agents})[0]
        assert all(obs[agent] in env.observation_space(agent) for agent in obs)
        assert env.state() in env.state_space


def test_pettingzoo_sees_a_cut_as_truncation(standoff):
    pytest.importorskip("pettingzoo")
    env = parallel_env(standoff, continuing_episode=True)
    env.reset()
    flags = [env.step({"marine_0": 1})[2:4] for _ in range(3)]
    assert flags[-1] == ({"marine_0": False}, {"marine_0": True})


def data_of(page):
    return json.loads(re.findall(r'json">(.*?)</script>', page.read_text(encoding="utf-8"))[0])


def recorded(name="3m", **env_args):
    teams = BattleTeams(2, name, **env_args)
    teams.start_recording()
    scripted.win_rate(teams, scripted.pull_back, [0, 1])
    scripted.win_rate(teams, scripted.random, [2])
    return teams


def test_a_replay_keeps_every_episode_and_overwrites_nothing(monkeypatch):
    with pytest.raises(UserError, match="start_recording"):
        BattleTeams(1, "3m").save_replay(Path("out"))
    monkeypatch.setattr("time.strftime", lambda _: "noon")
    teams = recorded()
    page, gif = teams.save_replay(Path("out"), gif=True)
    assert (page, gif) == (Path("out/3m_noon.html"), Path("out/3m_noon.gif"))
    assert teams.save_replay(Path("out")) == [Path("out/3m_noon_2.html")]
    episodes = data_of(page)["episodes"]
    assert [episode["result"] for episode in episodes] == ["won", "won", "lost"]
    assert episodes[0]["returns"][-1] == 20
    assert len(episodes[2]["frames"]) == teams.battles["steps"][0] + 1
    assert "//" not in re.sub(r"(?m)^// .*", "", page.read_text(encoding="utf-8"))  # No address.
    with Image.open(gif) as picture:
        assert picture.n_frames > 30
    assert gif.stat().st_size < 300_000
    own = recorded(replay_dir="mine", replay_prefix="try")
    assert own.save_replay(Path("out")) == [Path("mine/try_noon.html")]


def test_a_replay_holds_no_observations():
    pa.replay_run(env="battle/27m_vs_30m", policy="random", episodes=1)  # Loads the engine.
    tracemalloc.start()
    pa.replay_run(env="battle/27m_vs_30m", policy="random", episodes=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10e6  # The battles' observations alone are 23 MB.


DRIVER = """<script>
const seen = {}, el = id => document.getElementById(id), status = () => el("status").textContent;
const set = (id, key, value, event) => {
  el(id)[key] = value;
  el(id).dispatchEvent(new Event(event));
};
seen.title = el("map").textContent;
const start = el("field").toDataURL();
set("scrub", "value", 1000, "input");
seen.end = status();
seen.redrawn = el("field").toDataURL() !== start;
seen.dead = document.querySelectorAll(".enemy.dead").length;
set("episode", "selectedIndex", 2, "change");
seen.chosen = status();
el("play").click();
before = 0;
for (let ms = 0; ms <= 1100; ms += 100) tick(ms);
el("play").click();
tick(1200);
seen.paused = status();
seen.targets = [];
for (let step = 0; step < 20; step++) {
  set("scrub", "value", step, "input");
  seen.targets.push(...[...el("roster").rows].map(row => row.cells[3].textContent));
}
document.body.textContent = "SEEN" + encodeURIComponent(JSON.stringify(seen)) + "SEEN";
</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
@pytest.mark.skipif(os.name == "nt", reason="the map's name is no file name on Windows")
def test_the_page_works_in_a_browser():

    name = "<!--<script><img src=x>&amp;战"
    marines = "[{unit: marine, count: 3}]"
    Path(f"{name}.yaml").write_text(f"limit: 60\nallies: {marines}\nenemies: {marines}")
    (page,) = recorded(f"{name}.yaml").save_replay(Path.cwd())
    steps = [len(episode["frames"]) - 1 for episode in data_of(page)["episodes"]]
    page.write_bytes(page.read_bytes().replace(b"</body>", DRIVER.encode()))
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom"
    flags += " --disable-background-networking --disable-component-update --user-data-dir=profile"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), page.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120).stdout
    seen = json.loads(unquote(dom.split("SEEN")[1]))
    assert set(seen.pop("targets")) == {"", "marine 0", "marine 1", "marine 2"}
    assert seen.pop("paused").startswith(f"Step 6 of {steps[2]}")
    assert seen == {
        "title": f"Battle replay: {name}",
        "end": f"Step {steps[0]} of {steps[0]}, return 20.00",
        "redrawn": True,
        "dead": 3,
        "chosen": f"Step 0 of {steps[2]}, return 0.00",
    }


INSTALLED = """
import sys
from parl_agents.battle import maps
maps.table()
assert "numba" not in sys.modules and "site" in maps.__file__
from parl_agents.battle import BattleEnv
from parl_agents.battle.engine.stepping import advance
if sys.argv[1:]:
    BattleEnv("3m").reset()
assert not {"paddle", "pettingzoo"} & sys.modules.keys()
print(len(advance.stats.cache_hits), advance.stats.cache_path)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="moves the user's cache by XDG_CACHE_HOME")
def test_a_read_only_install_caches_in_the_users_folder(tmp_path, monkeypatch):
    ignored = shutil.ignore_patterns("__pycache__", "models", "algorithms")
    shutil.copytree(ROOT / "parl_agents", "site/parl_agents", ignore=ignored)
    # Root ignores permissions, but cannot make a folder where a file stands.
    blocked = tmp_path / "site/parl_agents/battle/engine/__pycache__"
    blocked.touch()
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setenv("NUMBA_OPT", "0")  # Compiles sooner.

    def run(cache, *words):
        env = {"PYTHONPATH": str(tmp_path / "site"), "XDG_CACHE_HOME": str(cache)}
        return succeed("-c", INSTALLED, *words, env=env).stdout.strip()

    assert run(tmp_path / "cache", "play").startswith(f"0 {tmp_path / 'cache'}")
    assert run(tmp_path / "cache", "play").startswith("1 ")
    assert run(blocked) == "0 None"
