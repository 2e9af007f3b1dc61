"""SMAC's sizes and layouts on all maps, what the maps reward, and users' own maps."""

from pathlib import Path

import numpy as np
import pytest

from parl_agents.battle import maps, scripted, terrain
from parl_agents.battle.teams import BattleTeams
from parl_agents.errors import UserError

# Agents, enemies, limit, actions, observation, state, and the unscaled return of a win.
SMAC = {
    "3m": (3, 3, 60, 9, 30, 48, 365),
    "8m": (8, 8, 120, 14, 80, 168, 640),
    "25m": (25, 25, 150, 31, 250, 950, 1575),
    "5m_vs_6m": (5, 6, 70, 12, 55, 98, 530),
    "8m_vs_9m": (8, 9, 120, 15, 85, 179, 695),
    "10m_vs_11m": (10, 11, 150, 17, 105, 243, 805),
    "27m_vs_30m": (27, 30, 180, 36, 285, 1170, 1850),
    "MMM": (10, 10, 150, 16, 160, 290, 1015),
    "MMM2": (10, 12, 180, 18, 176, 322, 1205),
    "2s3z": (5, 5, 120, 11, 80, 120, 1020),
    "3s5z": (8, 8, 150, 14, 128, 216, 1510),
    "3s5z_vs_3s6z": (8, 9, 170, 15, 136, 230, 1670),
    "3s_vs_3z": (3, 3, 150, 9, 36, 54, 680),
    "3s_vs_4z": (3, 4, 200, 10, 42, 61, 840),
    "3s_vs_5z": (3, 5, 250, 11, 48, 68, 1000),
    "1c3s5z": (9, 9, 180, 15, 162, 270, 1870),
    "2m_vs_1z": (2, 1, 150, 7, 16, 26, 360),
    "corridor": (6, 24, 400, 30, 156, 282, 1280),
    "6h_vs_8z": (6, 8, 150, 14, 78, 140, 1480),
    "2s_vs_1sc": (2, 1, 300, 7, 17, 27, 510),
    "so_many_baneling": (7, 32, 100, 38, 202, 397, 1480),
    "bane_vs_bane": (24, 24, 200, 30, 336, 984, 1260),
    "2c_vs_64zg": (2, 64, 400, 70, 332, 342, 3080),
}
MARINE_MAPS = list(SMAC)[:7]


def play(teams, script, seeds):
    """Yields the actions and rewards of each step."""
    teams.reset(seeds)
    generator, running = np.random.default_rng(0), np.arange(len(teams)) < len(seeds)
    while running.any():
        actions = script(teams, generator)
        rewards, endings = teams.step(actions, running)
        running[list(endings)] = False
        yield actions, rewards


def win_rate(name, script, battles=100):
    return scripted.win_rate(BattleTeams(battles, name), script, range(battles))


def test_the_table_lists_every_map():
    rows = [line.split()[:4] for line in maps.table().splitlines()[1:]]
    assert rows == [[name, *map(str, sizes[:3])] for name, sizes in SMAC.items()]


@pytest.mark.parametrize("name", SMAC)
def test_sizes_and_invariants(name):
    agents, enemies, limit, actions, obs, state, max_reward = SMAC[name]
    teams = BattleTeams(2, name)
    assert (teams.obs.shape, teams.state.shape) == ((2, agents, obs), (2, state))
    assert (teams.mask.shape, teams.episode_limit) == ((2, agents, actions), limit)
    assert teams.scenario.max_reward == max_reward
    units, mask, row = teams.units, teams.mask, len(teams.scenario.enemy_features) + 2
    for script in scripted.random, scripted.attack_nearest:
        for _ in play(teams, script, [1, 2]):
            assert ((units["x"] > 0) & (units["x"] < 32) & (units["y"] > 0)).all()
            cells = teams.scenario.cells[units["x"].astype(int), units["y"].astype(int)]
            assert ((cells <= units["strides"] * terrain.CLIFF) | units["flies"]).all()
            for field in "health", "shield":
                assert ((units[field] >= 0) & (units[field] <= units[f"max_{field}"])).all()
            assert (units["alive"] == (units["health"] > 0)).all()
            alive = units["alive"][:, :agents]
            assert (mask[..., 1] == alive).all()
            assert (mask[~alive] == np.eye(actions)[0]).all()
            assert not mask[alive, 0].any()
            assert not teams.obs[~alive].any()
            assert abs(teams.obs).max() <= 1
            assert (teams.obs[..., :4] == mask[..., 2:6]).all()
            rows = teams.obs[..., 4 : 4 + enemies * row].reshape(2, agents, enemies, row)
            seen = rows[..., 4] > 0
            assert (rows[..., 0] == mask[..., 6:] & seen).all()
            fights = ~units["flies"][:, :agents]
            assert (mask[..., 6:] == seen & (rows[..., 1] <= 6 / 9))[fights].all()
        assert teams.battles["steps"].max() <= limit


def described(teams, options, actions):
    """The observations and state of 2s3z, built the slow way from SMAC's description."""
    units, mask, time = teams.units[0], teams.mask[0], teams.battles["steps"][0] / 120
    one_hots = np.eye(11)[actions]

    def traits(index, health=True):
        unit = units[index]
        first_type = index in (0, 1, 7, 8, 9)  # The allies' Stalkers, but the enemy's Zealots.
        bars = [unit.health / unit.max_health, unit.shield / unit.max_shield]
        return [*bars[: 2 * health], first_type, not first_type]

    observations = []
    for agent, unit in enumerate(units[:5]):
        obs = list(mask[agent, 2:6])
        around = [(0, 4), (0, -4), (4, 0), (-4, 0), (2, 2), (-2, -2), (2, -2), (-2, 2), (0, 0)]
        points = [(int(unit.x) + dx, int(unit.y) + dy) for dx, dy in around]
        ground = [0 <= x < 32 and 8 <= y < 24 for x, y in points]
        if options.obs_pathing_grid:
            obs += [not 0 <= x < 32 or 8 <= y < 24 for x, y in points[:8]]
        if options.obs_terrain_height:
            obs += [0.5 if flag else 1 for flag in ground]
        for index in [*range(5, 10), *(ally for ally in range(5) if ally != agent)]:
            dx, dy = units[index].x - unit.x, units[index].y - unit.y
            distance = np.hypot(dx, dy)
            row = [index < 5 or distance <= 6, distance / 9, dx / 9, dy / 9]
            row += traits(index, options.obs_all_health)
            row += list(one_hots[index]) if index < 5 and options.obs_last_action else []
            obs += list(np.array(row) * (units[index].alive and distance < 9))
        obs = list(np.array(obs + traits(agent, options.obs_own_health)) * unit.alive)
        observations.append(obs + [0, time] * options.obs_timestep_number)
    state = []
    for index, unit in enumerate(units):
        health, *rest = traits(index)
        cooldown = [max(unit.cooldown, 0) / (35 if index < 2 else 22)] * (index < 5)
        row = [health, *cooldown, (unit.x - 16) / 32, (unit.y - 16) / 32, *rest]
        state += list(np.array(row) * unit.alive)
    state += list(one_hots.ravel()) * options.state_last_action
    state += [time] * options.state_timestep_number
    return np.array(observations), np.ravel(observations if options.obs_instead_of_state else state)


@pytest.mark.parametrize(
    "env_args",
    [
        {},
        {"obs_all_health": False, "state_last_action": False, "obs_terrain_height": True},
        {"obs_all_health": False, "obs_own_health": False, "state_timestep_number": True},
        {"obs_last_action": True, "obs_pathing_grid": True, "obs_terrain_height": True},
        {"obs_instead_of_state": True, "obs_timestep_number": True, "obs_own_health": False},
    ],
)
def test_layouts(env_args):
    teams = BattleTeams(1, "2s3z", **env_args)
    for actions, _ in play(teams, scripted.random, [3]):
        obs, state = described(teams, teams.scenario.options, actions[0])
        np.testing.assert_allclose(teams.obs[0], obs, atol=1e-6)
        np.testing.assert_allclose(teams.state[0], state, atol=1e-6)


def test_the_medivac_is_agent_nine_and_its_targets_are_allies():
    teams = BattleTeams(1, "MMM2")
    teams.reset([0])
    assert teams.mask[0, 9, 6:].tolist() == [True] * 9 + [False] * 3
    assert teams.state[0, 9 * 7 : 10 * 7][[0, 1, 4, 5, 6]].tolist() == [1, 0.25, 0, 0, 1]
    assert not teams.state[0, -180:].any()
    assert (np.diff(teams.units["x"][0, 2:9]) > 0).all()


@pytest.mark.parametrize("name", ["3m", "8m", "25m"])
def test_a_win_returns_twenty(name):
    returns = sum(r for _, r in play(BattleTeams(4, name), scripted.pull_back, range(4)))
    assert returns == pytest.approx([20] * 4, abs=1e-12)


@pytest.mark.parametrize("name", ["3m", "MMM2", "corridor"])
def test_a_seed_gives_one_battle_alone_or_in_a_batch(name):
    batch, alone = BattleTeams(32, name), BattleTeams(3, name)
    list(play(alone, scripted.random, [5, 6]))  # Nothing of this may remain.
    idle = alone.state[1].copy()
    steps = play(batch, scripted.focus_fire, range(32)), play(alone, scripted.focus_fire, [17])
    for (_, batch_rewards), (_, rewards) in zip(*steps, strict=False):
        assert rewards.tolist() == [batch_rewards[17], 0, 0]
        assert (batch.obs[17] == alone.obs[0]).all()
    assert (alone.state[1] == idle).all()
    batch.reset(range(32))
    assert len(np.unique(batch.state, axis=0)) == 32


@pytest.mark.parametrize("name", MARINE_MAPS)
def test_random_play_loses(name):
    assert win_rate(name, scripted.random, 60) < 0.02


@pytest.mark.parametrize("name", ["5m_vs_6m", "MMM2", "corridor", "6h_vs_8z", "3s_vs_3z"])
def test_attacking_the_nearest_loses(name):
    assert win_rate(name, scripted.attack_nearest, 200 if name == "5m_vs_6m" else 40) <= 0.2


def test_focus_fire_and_pulling_back_each_pay():
    scripts = scripted.attack_nearest, scripted.focus_fire, scripted.pull_back
    rates = [win_rate("5m_vs_6m", script, 200) for script in scripts]
    assert (np.diff(rates) > 0.2).all()
    assert rates[-1] > 0.75


@pytest.mark.parametrize(
    ("name", "script"),
    [("3m", scripted.focus_fire), ("2s3z", scripted.focus_fire), ("3s_vs_3z", scripted.kite)],
)
def test_skill_wins(name, script):
    assert win_rate(name, script) >= 0.9


OWN = "limit: 50\nallies: [{unit: marine, count: 2}]\nenemies: [{unit: zealot}]\n"


def own_map(text, **options):
    Path("own.yaml").write_text(text, **{"encoding": "utf-8"} | options)
    return BattleTeams(2, "own.yaml")


@pytest.mark.parametrize("options", [{}, {"encoding": "utf-8-sig", "newline": "\r\n"}])
def test_a_users_map(options):
    teams = own_map("# 我的地图\n" + OWN.replace("2}", "2}, {unit: Medivac}"), **options)
    # One enemy, but three allies for the Medivac to name; three kinds; shields on one side.
    assert teams.mask.shape == (2, 3, 9)
    assert teams.spaces.obs_size == 4 + (6 + 3) + 2 * (5 + 3) + (1 + 3)
    assert 1 < len(list(play(teams, scripted.focus_fire, [0, 1]))) <= 50


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (OWN.replace("limit", "limt"), "Did you mean 'limit'"),
        (OWN.replace("limit: 50", ""), "`limit` is missing"),
        (OWN.replace("50", "0"), "limit in own.yaml cannot be 0"),
        (OWN.replace("marine", "marin"), "Did you mean 'marine'"),
        (OWN.replace("count", "cont"), "Did you mean 'count'"),
        (OWN.replace("2", "101"), "<= 100"),
        (OWN.replace("2}", "100}, {unit: zealot}"), "101 units"),
        (OWN.replace("2}", "2, at: [1, 1]}"), "not on open ground"),
        (OWN.replace("2}", "2, at: [.nan, 40]}"), "at in the allies"),
        (OWN.replace("marine", "medivac"), "no unit that can attack"),
        (OWN.replace("[{unit: zealot}]", "[]"), "no unit that can attack"),
        (OWN.replace("[{unit: zealot}]", "zealot"), "must be a list"),
        (OWN.replace("{unit: zealot}", "zealot"), "unit, count, at"),
        (OWN + "terrain: corridoor", "Did you mean 'corridor'"),
        (OWN + "terrain: ['...', '..']", "Row 2"),
        (OWN + f"terrain: ['{'.' * 33}']", "Row 1"),
        (OWN.replace("}", ", at: [0.5, 0.5]}").replace("2", "9") + "terrain: ['..']", "no room"),
        (OWN + "enemy_type_order: [zealot]", "enemy_type_order"),
    ],
)
def test_a_bad_map_is_explained(text, message):
    with pytest.raises(UserError, match=message):
        own_map(text)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("so_many_banelings", "mean 'so_many_baneling'"),
        ("mmm2", "mean 'MMM2'"),
        ("absent.yaml", "no map file"),
    ],
)
def test_an_unknown_map_is_explained(name, message):
    with pytest.raises(UserError, match=message):
        BattleTeams(1, name)
