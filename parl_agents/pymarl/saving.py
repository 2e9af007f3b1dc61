"""Writes `models/<token>/<t_env>/`. Each of those is a run folder with one checkpoint."""

import copy
from pathlib import Path
from typing import Any

from parl_agents.runs.folder import RunFolder
from parl_agents.training.loop import Loop


class ModelSaver:
    """Only the newest step keeps the buffer's episodes, which can take gigabytes."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._previous: tuple[RunFolder, dict[str, Any]] | None = None

    def save(self, loop: Loop) -> Path:
        t_env, state = loop.learner.steps, loop.state_dict()
        folder = RunFolder(self._path / str(t_env))
        folder.write_checkpoint(t_env, state)
        folder.write_config(loop.learner.agent.config)
        if self._previous:
            older, lean = self._previous
            if len(older.checkpoints()) == 1:  # Else the user has moved it, or trains on in it.
                older.write_checkpoint(lean["learner"]["steps"], lean)
        self._previous = folder, copy.deepcopy(without_episodes(state))
        return folder.path


def without_episodes(state: dict[str, Any]) -> dict[str, Any]:
    learner = state["learner"]
    return state | {"learner": learner | {"replay": learner["replay"] | {"episodes": {}}}}
