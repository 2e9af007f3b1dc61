"""Reads an agent back from its run."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.errors import UserError
from parl_agents.parts import Parts
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.state_file import read_state
from parl_agents.settings.schema import DQNConfig
from parl_agents.settings.values import convert
from parl_agents.spaces import Spaces

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent

POLICY_ENTRIES = ("config", "spaces", "agent")


def load(
    run: str | Path, checkpoint: str = "latest", *, model: Any = None, algorithm: Any = None
) -> "DQNAgent":
    """The run's agent, on the CPU and in eval mode, from its `latest` or `best` checkpoint.

    A run never imports code: pass your own Model or Algorithm again.
    """
    return open_run(run, checkpoint, Parts(algorithm, None, model), ["evaluate"])


def open_run(
    run: str | Path, checkpoint: str, parts: Parts, command: list[str], needs_env: bool = False
) -> "DQNAgent":
    """If parts are missing, `command` is suggested, with the run's path after its first word."""
    state = read_policy(RunFolder(run), checkpoint)
    config = stored_config(state)
    needed = ("algorithm", "env", "model") if needs_env else ("algorithm", "model")
    parts = parts.for_stored_run(
        config, ["parl-agents", command[0], str(run), *command[1:]], needed
    )

    from parl_agents.agents.build import build_agent, hand_over  # Loads Paddle.

    agent = build_agent(config, stored_spaces(state), parts)
    agent.load_state_dict(state["agent"])
    hand_over(agent, config)
    return agent


def read_policy(folder: RunFolder, checkpoint: str = "latest") -> dict[str, Any]:
    if checkpoint not in ("latest", "best"):
        raise UserError(f"checkpoint must be 'latest' or 'best', not {checkpoint!r}.")
    if checkpoint == "best" and folder.best_path.exists():
        return read_state(folder.best_path, POLICY_ENTRIES)
    state = folder.read_latest(POLICY_ENTRIES)
    if state is None:
        raise UserError(f"{folder.path} is not a run's folder: it has no checkpoints.")
    if checkpoint == "best":
        raise UserError(
            f"{folder.path} has no best checkpoint, as it made no progress check. Use latest."
        )
    return state


def stored_config(state: dict[str, Any]) -> DQNConfig:
    return DQNConfig(**convert(state["config"], DQNConfig, " in the checkpoint"))


def stored_spaces(state: dict[str, Any]) -> Spaces:
    return msgspec.convert(state["spaces"], Spaces)
