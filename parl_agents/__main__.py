"""`python -m parl_agents`."""

from parl_agents.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
