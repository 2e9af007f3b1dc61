"""Small fights whose outcome is worked by hand from the units' figures."""

import json
from pathlib import Path

import numpy as np
import pytest

from parl_agents.battle.teams import BattleTeams

STOP, NORTH, SOUTH, EAST, WEST, ATTACK = range(1, 7)


class Duel:
    """Units as (kind, x, y), at exactly those places. Unless `fierce`, enemies do nothing."""

    def __init__(self, allies, enemies, fierce=False, layout=None, **env_args):
        sides = {
            name: [{"unit": kind, "at": [x, y]} for kind, x, y in side]
            for name, side in (("allies", allies), ("enemies", enemies))
        }
        content = {"limit": 500, "terrain": "open"} | sides | (layout or {})
        Path("duel.yaml").write_text(json.dumps(content))
        self.teams = BattleTeams(1, "duel.yaml", **{"reward_scale": False} | env_args)
        self.teams.reset([0])
        self.units = self.teams.units[0]
        self.units["x"], self.units["y"] = np.array([unit[1:] for unit in allies + enemies]).T
        if not fierce:
            self.units["speed"][len(allies) :] = 0
            self.units["cooldown"][len(allies) :] = 1e9
        self.teams.mask[:] = True  # It was worked out for the places before these.
        self.ending = None

    def step(self, *actions, times=1):
        for _ in range(times):
            rewards, endings = self.teams.step(np.array([actions]), np.ones(1, bool))
            self.ending = endings.get(0)
        return rewards[0]

    def until_the_end(self, *actions):
        rewards = []
        while not self.ending:
            rewards.append(self.step(*actions))
        return np.array(rewards)


@pytest.mark.parametrize(
    ("attacker", "victim", "losses"),
    [
        ("marine", "marine", [6] * 7 + [3]),
        ("marine", "marauder", [5] * 25),
        ("marauder", "marauder", [19] * 6 + [11]),
        ("marauder", "marine", [10] * 4 + [5]),
        ("hydralisk", "marine", [12] * 3 + [9]),
        # 14 a shot off 80 shields; the sixth takes the last 10, and 4 less armour off health.
        ("stalker", "stalker", [14] * 5 + [13] * 6 + [12]),
        # Two hits of 8 an attack; in the fourth, 2 shields and 6 - 1, then 8 - 1.
        ("zealot", "zealot", [16] * 3 + [14] * 7 + [4]),
        ("colossus", "marauder", [38] * 3 + [11]),
        ("spine_crawler", "marauder", [29] * 4 + [9]),
        ("zergling", "marine", [5] * 9),
    ],
)
def test_what_each_attack_takes(attacker, victim, losses):
    duel = Duel([(attacker, 10, 16)], [(victim, 13, 16)], reward_win=0, reward_death_value=0)
    rewards = duel.until_the_end(ATTACK)
    assert rewards[rewards > 0].tolist() == losses


def test_a_marine_kills_a_marine_in_seven_cooldowns():
    rewards = Duel([("marine", 10, 16)], [("marine", 14, 16)], step_mul=1).until_the_end(ATTACK)
    shots = np.flatnonzero(rewards)
    assert shots[0] == 0
    assert set(np.diff(shots)) <= {12, 13, 14, 15, 16}  # 13.77 loops, varied by -1 to +2.
    assert 7 * 12.77 <= shots[-1] <= 7 * 15.77 + 1


def test_the_reward_of_each_step_of_a_duel():
    duel = Duel([("marine", 10, 16)], [("marine", 14, 16)], reward_scale=True)
    rewards = duel.until_the_end(ATTACK)
    assert rewards[rewards > 0] == pytest.approx(np.array([6] * 7 + [3 + 10 + 200]) * 20 / 255)
    assert duel.ending == (True, {"battle_won": 1, "dead_allies": 0, "dead_enemies": 1}, False)


@pytest.mark.parametrize(
    ("env_args", "total"),
    [
        ({}, 0),
        ({"reward_defeat": -7}, -7),
        ({"reward_only_positive": False}, -0.5 * (45 + 10)),
        ({"reward_only_positive": False, "reward_negative_scale": 2}, -2 * (45 + 10)),
        ({"reward_sparse": True}, -1),
        ({"reward_sparse": True, "reward_scale": True, "reward_scale_rate": 51}, -51 / 255),
    ],
)
def test_a_passive_marine_is_defeated(env_args, total):
    duel = Duel([("marine", 10, 16)], [("marine", 25, 16)], fierce=True, **env_args)
    assert duel.until_the_end(STOP).sum() == pytest.approx(total)
    assert duel.ending.info == {"battle_won": 0, "dead_allies": 1, "dead_enemies": 0}


def test_units_walk_at_their_speed_and_only_into_reach():
    duel = Duel([("marine", 10, 16), ("stalker", 10, 20)], [("marine", 15.9, 16)])
    duel.step(ATTACK, NORTH)
    assert duel.units["x"][0] == pytest.approx(15.9 - 5.75, abs=0.02)
    assert duel.units["y"][1] == pytest.approx(20 + 2.9531 / 2)
    duel.step(WEST, STOP)
    assert duel.units["x"][0] == pytest.approx(15.9 - 5.75 - 1.125, abs=0.02)


def test_shields_return_after_ten_seconds_and_that_pays_as_in_smac():
    duel = Duel([("marine", 10, 16)], [("zealot", 14, 16)])
    assert duel.step(ATTACK) == 6
    duel.step(STOP, times=19)
    assert duel.units["shield"][1] == 44
    assert [duel.step(STOP) for _ in range(8)] == pytest.approx([1] * 6 + [0, 0], abs=0.13)
    assert duel.units["shield"][1] == 50


def test_zerg_regenerate():
    duel = Duel([("zergling", 10, 16)], [("marine", 25, 16)])
    duel.units["health"][0] = 10
    duel.step(STOP, times=20)
    assert duel.units["health"][0] == pytest.approx(12.734)


def test_healing_costs_energy_and_slows_to_its_return():
    duel = Duel([("marauder", 10, 16), ("medivac", 12, 16)], [("marine", 25, 16)])
    marauder, medivac = duel.units[:2]
    marauder.health = 1
    duel.step(STOP, ATTACK, times=2)
    assert (marauder.health, medivac.energy) == pytest.approx((10, 50 - 9 * 0.33 + 0.5625))
    medivac.energy = 0
    duel.step(STOP, ATTACK, times=2)
    assert marauder.health == pytest.approx(10 + 0.5625 / 0.33)


def test_the_enemy_medivac_heals_and_need_not_die():
    duel = Duel([("marauder", 10, 16)], [("marine", 14, 16), ("medivac", 15, 16)])
    duel.units["health"][1] = 20
    duel.step(ATTACK + 1, times=2)  # A Marauder cannot hit what flies.
    assert duel.units["health"][1:].tolist() == [29, 150]
    duel.units["health"][1] = 1
    duel.step(ATTACK)
    assert duel.ending.info == {"battle_won": 1, "dead_allies": 0, "dead_enemies": 1}


def test_a_lone_medivac_has_lost():
    duel = Duel([("marine", 10, 16), ("medivac", 5, 5)], [("zealot", 12, 16)], fierce=True)
    duel.until_the_end(STOP, STOP)
    assert duel.ending.info == {"battle_won": 0, "dead_allies": 1, "dead_enemies": 0}


def test_a_killed_baneling_bursts_on_near_ground_opponents_only():
    allies = [("marauder", 12, 18), ("marine", 10, 16), ("marine", 12, 12), ("medivac", 12, 16)]
    duel = Duel(allies, [("baneling", 12, 16), ("marine", 13, 16)])
    duel.units["health"][4] = 1
    duel.step(STOP, STOP, ATTACK, STOP)
    assert duel.units["health"].tolist() == [125 - 19, 45 - 35, 45, 150, 0, 45]


def test_a_mutual_wipe_out_is_no_win_and_no_defeat():
    duel = Duel([("baneling", 10, 16)], [("zergling", 12, 16)], reward_defeat=-1000)
    assert duel.until_the_end(ATTACK).sum() == 35 + 10
    assert duel.ending.info == {"battle_won": 0, "dead_allies": 1, "dead_enemies": 1}


def test_a_colossus_sweeps_across_its_line_of_fire():
    beside, too_far_beside, behind = (15, 17.5), (15, 14), (16, 16)
    marines = [("marine", *place) for place in [(15, 16), beside, too_far_beside, behind]]
    duel = Duel([("colossus", 10, 16)], marines)
    duel.step(ATTACK)
    assert duel.units["health"][1:].tolist() == [5, 5, 45, 45]


def test_a_walker_goes_round_one_that_stands_and_a_flier_goes_over():
    allies = [("marine", 10, 16), ("marine", 12, 16), ("medivac", 10, 16)]
    duel = Duel(allies, [("marine", 28, 5)], step_mul=1)
    for _ in range(40):
        duel.step(EAST, STOP, EAST)
        assert np.hypot(duel.units["x"][0] - 12, duel.units["y"][0] - 16) >= 0.75 - 1e-9
    assert duel.units["x"][0] > 14
    assert duel.units[["x", "y"]][1:3].tolist() == [(12, 16), (10 + 40 * 2.75 / 16, 16)]


@pytest.mark.parametrize(("kind", "crosses"), [("zergling", False), ("colossus", True)])
def test_the_enemy_walks_round_a_cliff_unless_it_strides_over(kind, crosses):
    layout = {"terrain": "ravine"}
    duel = Duel([("marine", 15, 19)], [(kind, 15, 7)], fierce=True, layout=layout)
    widest = 0
    while not duel.ending:
        duel.step(STOP)
        widest = max(widest, abs(duel.units["x"][1] - 15))
    assert duel.ending.info["dead_allies"] == 1
    assert (widest < 1) == crosses


def test_the_enemy_finds_the_way_out_of_a_pocket():
    rows = ["..........", ".######...", "......#...", "......#...", ".######...", ".........."]
    duel = Duel([("marine", 8.5, 3)], [("zealot", 5, 3)], fierce=True, layout={"terrain": rows})
    duel.until_the_end(STOP)
    assert duel.ending.info["dead_allies"] == 1


def test_the_enemy_marches_past_an_ally_that_it_does_not_notice():
    layout = {"attack_point": [5, 16]}
    duel = Duel([("marine", 16, 27)], [("marine", 25, 16)], fierce=True, layout=layout)
    duel.step(STOP, times=30)
    assert duel.units["health"][0] == 45
    assert duel.units["x"][1] == pytest.approx(5, abs=1)


def test_two_marines_beat_a_zealot_by_taking_turns_to_fire():
    marines = [("marine", 13, 12), ("marine", 19, 12)]
    duel = Duel(marines, [("zealot", 16, 16)], fierce=True)
    while not duel.ending:
        distances = np.hypot(*(duel.units[axis][:2] - duel.units[axis][2] for axis in "xy"))
        duel.teams.mask[:] = True  # An order from beyond 6 spares the test a walk.
        duel.step(*np.where(distances == distances.max(), ATTACK, STOP))
    assert duel.ending.info["battle_won"]
