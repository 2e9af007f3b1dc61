"""Win rates of the scripted teams, which show what each map rewards.

python benchmarks/battle_skills.py [--battles N] [MAP ...]
"""

import argparse

from measure import header, row

from parl_agents.battle import maps, scripted
from parl_agents.battle.teams import BattleTeams

SCRIPTS = (
    scripted.random,
    scripted.attack_nearest,
    scripted.focus_fire,
    scripted.pull_back,
    scripted.kite,
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("maps", nargs="*", default=maps.names())
    parser.add_argument("--battles", type=int, default=500)
    arguments = parser.parse_args()
    header("Map", *(f"`{script.__name__}`" for script in SCRIPTS))
    for name in arguments.maps:
        teams, seeds = BattleTeams(arguments.battles, name), range(arguments.battles)
        row(name, *(f"{scripted.win_rate(teams, script, seeds):.0%}" for script in SCRIPTS))


if __name__ == "__main__":
    main()
