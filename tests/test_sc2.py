"""The StarCraft II adapter, on a stand-in that keeps SMAC's documented behaviour and faults."""

import importlib.util
import shutil
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from parl_agents.doctor import probes
from parl_agents.errors import UserError
from parl_agents.teams.base import Ending
from parl_agents.teams.make import make_teams

MAPS = ("3m", "MMM2", "so_many_baneling")


class SC2LaunchError(Exception):
    pass


class StarcraftProcess:
    def _launch(self):
        self._proc = psutil.Popen([sys.executable, "-c", "import time; time.sleep(99)"])
        return self._proc

    def _shutdown(self):
        """It leaves the game running, so only the guard can end it."""


class StarCraft2Env:
    """Two agents who deal a damage of 1 in each step, and time out after three."""

    def __init__(
        self,
        map_name="8m",
        difficulty="7",
        game_version=None,
        seed=None,
        continuing_episode=False,
        obs_timestep_number=False,
        obs_instead_of_state=False,
        replay_dir="",
        replay_prefix="",
        heuristic_ai=False,
    ):
        vars(self).update(locals(), _seed=seed, seed=lambda: self._seed)
        self._episode_count = self.force_restarts = self.running_games = self.max_reward = 0
        self.crashes_in, self.has_units = None, False

    def get_env_info(self):
        return {"n_agents": 2, "n_actions": 7, "obs_shape": 4, "state_shape": 5, "episode_limit": 3}

    def reset(self):
        if self._episode_count == 0:
            assert isinstance(self.difficulty, str)
            self.running_games += 1
            self.max_reward += 10
        self.steps, self.has_units = 0, not self._crashed("reset")

    def step(self, actions):
        assert self.has_units
        if self._crashed("step"):
            return 0, True, {}
        self.steps += 1
        done, info = self.steps == 3, {"battle_won": False}
        self._episode_count += done
        if done and self.continuing_episode:
            info["episode_limit"] = True
        return 1 / self.max_reward, done, info

    def get_obs(self):
        return [np.zeros(4 + self.obs_timestep_number, np.float32)] * 2

    def get_state(self):
        return np.zeros(5, np.float32)

    def get_avail_actions(self):
        return [[0, 1, 1, 1, 1, 1, 0], [1, 0, 0, 0, 0, 0, 0]]

    def save_replay(self):
        assert self.running_games
        folder = Path("game", "Replays", self.replay_dir)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{self.replay_prefix or self.map_name}_TIME.SC2Replay").touch()

    def close(self):
        self.running_games = max(0, self.running_games - 1)

    def _crashed(self, call):
        if crashed := self.crashes_in == call:
            self.crashes_in = None
            self.force_restarts += 1
        return crashed


@pytest.fixture(autouse=True)
def game(tmp_path, monkeypatch):
    """Installs the stand-ins for SMAC and pysc2, and a game folder with the maps."""
    game = tmp_path / "game"
    for folder in ("game/Versions/Base75689", "game/Maps/SMAC_Maps", "smac/env/starcraft2"):
        (tmp_path / folder).mkdir(parents=True)
    for name in MAPS:
        (game / "Maps" / "SMAC_Maps" / f"{name}.SC2Map").touch()

    def run_config(version):
        list((game / "Versions").iterdir())
        if version not in (None, "4.10.0"):
            raise ValueError(f"Unknown game version: {version}.")
        return SimpleNamespace(data_dir=str(game))

    spec = importlib.util.spec_from_file_location("smac", tmp_path / "smac" / "__init__.py")
    modules = {
        "smac": {"__spec__": spec},
        "smac.env": {"StarCraft2Env": StarCraft2Env},
        "smac.env.starcraft2.maps.smac_maps": {"get_smac_map_registry": lambda: MAPS},
        "pysc2": {
            "run_configs": SimpleNamespace(get=run_config),
            "maps": SimpleNamespace(get=lambda m: SimpleNamespace(path=f"SMAC_Maps/{m}.SC2Map")),
        },
        "pysc2.lib.sc_process": {
            "SC2LaunchError": SC2LaunchError,
            "StarcraftProcess": StarcraftProcess,
        },
        "pysc2.lib.remote_controller": {"ConnectError": ConnectionError},
    }
    for name, contents in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(**contents))
    return game


def started(count=1, max_episode_steps=None, **kwargs):
    teams = make_teams("sc2/3m", count, kwargs, seed=0, max_episode_steps=max_episode_steps)
    teams.reset(range(count))
    return teams, [team.env for team in teams.teams]


def step(teams):
    rewards, endings = teams.step(teams.mask.argmax(axis=2), np.ones(len(teams), bool))
    return rewards.tolist(), endings


def test_copies_have_their_own_seeds_and_step_at_the_same_time(monkeypatch):
    teams, envs = started(3, difficulty=7, map_name="3m", seed=None)
    assert len({env.seed() for env in envs}) == 3
    assert not teams.repeatable
    all_stepping = threading.Barrier(3, timeout=10)
    monkeypatch.setattr(
        StarCraft2Env, "step", lambda *_: (all_stepping.wait(), False, {"battle_won": False})
    )
    assert sorted(step(teams)[0]) == [0, 1, 2]


@pytest.mark.parametrize("continuing", [False, True])
def test_a_time_out_is_a_true_end_unless_the_episode_is_continuing(continuing):
    teams, _ = started(continuing_episode=continuing)
    *_, (_, endings) = (step(teams) for _ in range(3))
    assert endings[0].terminated is not continuing
    assert endings[0].info["battle_won"] == 0


def test_a_crash_breaks_one_episode_and_leaves_no_trace():
    teams, envs = started(2)
    envs[0].crashes_in = "step"
    assert step(teams) == ([0, 0.1], {0: Ending(False, {}, broken=True)})
    envs[0].crashes_in = "reset"
    teams.reset([0])
    assert step(teams) == ([0.1, 0.1], {})
    teams.close()
    assert [env.running_games for env in envs] == [0, 0]


def test_a_cut_first_episode_starts_no_second_game():
    teams, (env,) = started(max_episode_steps=1)
    assert step(teams)[1] == {0: Ending(False, {"battle_won": 0})}
    teams.reset([0])
    assert (env.running_games, step(teams)[0]) == (1, [0.1])


def test_observations_with_the_time_are_longer_than_smac_declares():
    assert started(obs_timestep_number=True)[0].obs.shape == (1, 2, 5)


def test_replays_of_the_copies_that_played(game, tmp_path):
    teams = make_teams("sc2/3m", 3, {}, seed=0)
    teams.start_recording()
    teams.reset([0, 1])
    expected = [tmp_path / "out" / f"3m_{copy}_TIME.SC2Replay" for copy in (0, 1)]
    assert teams.save_replay(Path("out")) == expected
    teams, _ = started(replay_dir="mine", replay_prefix="best")
    assert teams.save_replay(Path("out")) == [game / "Replays" / "mine" / "best_TIME.SC2Replay"]
    with pytest.raises(UserError, match="GIF"):
        teams.save_replay(Path("out"), gif=True)


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [
        ("so_many_banelings", {}, "Did you mean 'so_many_baneling'"),
        ("mmm2", {}, "Did you mean 'MMM2'"),
        ("3m", {"dificulty": 7}, "Did you mean 'difficulty'"),
        ("3m", {"difficulty": 11}, "1 to 9 or A"),
        ("3m", {"map_name": "MMM2"}, "Name one map"),
        ("3m", {"game_version": 4.1}, "must be text"),
        ("3m", {"game_version": "4.6.2"}, "Unknown game version"),
        ("3m", {"replay_prefix": "a/b"}, "replay_dir"),
        ("3m", {"replay_prefix": "a\\b"}, "replay_dir"),
        ("3m", {"heuristic_ai": True}, "in place of your team"),
    ],
)
def test_bad_arguments(name, kwargs, message):
    with pytest.raises(UserError, match=message):
        make_teams(f"sc2/{name}", 1, kwargs, seed=0)


@pytest.mark.parametrize("check", [started, probes.starcraft])
def test_each_missing_part_has_its_own_message(check, game, tmp_path, monkeypatch):
    assert probes.starcraft() == f"{game}, with SMAC's 3 maps"
    for remove, message in (
        (lambda: shutil.rmtree(game / "Maps"), r"3m.SC2Map is missing.\n.* copy .*SMAC_Maps"),
        (lambda: shutil.rmtree(game), r"was not found: there is no .*Versions\n.*SC2PATH"),
        (lambda: monkeypatch.setitem(sys.modules, "smac.env", None), "cannot be imported"),
        (lambda: shutil.rmtree(tmp_path / "smac"), r"unrelated .*\n.*pip uninstall -y smac"),
        (lambda: monkeypatch.setitem(sys.modules, "smac", None), r"not installed.*\n.*oxwhirl"),
    ):
        remove()
        with pytest.raises(UserError, match=message):
            check()


def test_each_game_is_guarded_from_its_launch():
    started()
    game = StarcraftProcess()
    process = game._launch()
    game._shutdown()
    assert process.wait(30)


def test_a_game_that_does_not_start(monkeypatch):
    def fail(_):
        raise SC2LaunchError("No SC2 binary found")

    monkeypatch.setattr(StarCraft2Env, "reset", fail)
    with pytest.raises(UserError, match="did not start: No SC2 binary found"):
        started()
