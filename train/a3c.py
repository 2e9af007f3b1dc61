"""Train A3C: `python train/a3c.py --help`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Works without an install too.

from parl_agents.cli import main

if __name__ == "__main__":
    raise SystemExit(main(["train", "a3c", *sys.argv[1:]]))
