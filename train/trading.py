"""Learn to execute an order, and compare with TWAP: `python train/trading.py --help`."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # Works without an install too.

from parl_agents.trading.command import main

if __name__ == "__main__":
    raise SystemExit(main())
