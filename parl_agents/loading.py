"""Reads an agent back from its run."""

from pathlib import Path
from typing import Any

from parl_agents.errors import UserError
from parl_agents.families import family_of
from parl_agents.parts import Parts
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.state_file import read_state
from parl_agents.settings.algorithms import stored_settings
from parl_agents.settings.schema import RunConfig

POLICY_ENTRIES = ("config", "spaces", "agent")


def load(
    run: str | Path,
    checkpoint: str = "latest",
    *,
    model: Any = None,
    algorithm: Any = None,
    mixer: Any = None,
) -> Any:
    """The run's agent, on the CPU and in eval mode, from its `latest` or `best` checkpoint.

    A run never imports code: pass your own Model, Algorithm or mixer again.
    """
    return open_run(run, checkpoint, Parts(algorithm, None, model, mixer), ["evaluate"])


def open_run(
    run: str | Path, checkpoint: str, parts: Parts, command: list[str], needs_env: bool = False
) -> Any:
    """If parts are missing, `command` is suggested, with the run's path after its first word."""
    state = read_policy(RunFolder(run), checkpoint)
    config = stored_config(state)
    needed = [name for name in vars(parts) if needs_env or name != "env"]
    parts = parts.for_stored_run(
        config, ["parl-agents", command[0], str(run), *command[1:]], needed
    )
    if parts.mixer is not None and not hasattr(config, "mixer"):
        raise UserError(f"{run} is a run of {config.algorithm}, which takes no mixer. Drop it.")
    family = family_of(config.FAMILY)
    agent = family.build(config, state["spaces"], parts)
    agent.load_state_dict(state["agent"])
    family.hand_over(agent)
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


def stored_config(state: dict[str, Any]) -> RunConfig:
    return stored_settings(state["config"], " in the checkpoint")
