"""Train a team with PyMARL's command line: `python train/marl.py --help`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Works without an install too.

from parl_agents.pymarl.command import script

if __name__ == "__main__":
    raise SystemExit(script())
