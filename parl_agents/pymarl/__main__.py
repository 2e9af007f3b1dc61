"""`python -m parl_agents.pymarl`, for an install that has no train/marl.py."""

from parl_agents.pymarl.command import script

if __name__ == "__main__":
    raise SystemExit(script())
