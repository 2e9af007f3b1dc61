"""What a call to `train` asks for: its settings, its code, its folder and where it starts."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from parl_agents.errors import UserError, suggestion
from parl_agents.loading import stored_config
from parl_agents.parts import BUILT_IN_ALGORITHMS, Parts, own_parts, part_flags, shell_line
from parl_agents.runs.folder import RunFolder, plain_settings
from parl_agents.settings.resolve import amend, resolve, user_settings
from parl_agents.settings.schema import DQNConfig


@dataclasses.dataclass
class Plan:
    config: DQNConfig
    parts: Parts
    chosen: frozenset[str]  # The settings that the user named.
    folder: RunFolder | None
    resumes: bool = False
    checkpoint: dict[str, Any] | None = None

    def claim_folder(self, cleanup: contextlib.ExitStack) -> RunFolder:
        """Nothing is written before this, so a refused run leaves no trace."""
        self.folder = self.folder or RunFolder.unused(self.config)
        if not self.resumes:
            cleanup.enter_context(self.folder.locked())
            self.folder.require_empty()
        return self.folder

    def resume_command(self) -> str:
        assert self.folder
        return shell_line([*_resume_words(self.folder), *part_flags(own_parts(self.config))])


def make_plan(
    algorithm: Any,
    env: Any,
    model: Any,
    out: str | Path | None,
    resume: str | Path | None,
    config_file: str | Path | None,
    preset: str | None,
    settings: dict[str, Any],
    cleanup: contextlib.ExitStack,
) -> Plan:
    if isinstance(algorithm, str) and algorithm.lower() in BUILT_IN_ALGORITHMS:
        algorithm = None  # The default; a run or a file may name a subclass.
    parts = Parts(algorithm, env, model)
    chosen = user_settings(settings | parts.references(), config_file, preset)
    name = chosen.get("algorithm", "dqn")
    if ":" not in name and not name.startswith("<") and name not in BUILT_IN_ALGORITHMS:
        raise UserError(
            f"Unknown algorithm '{name}'.{suggestion(name, BUILT_IN_ALGORITHMS)} This release has "
            f"{', '.join(BUILT_IN_ALGORITHMS)}, or name your subclass as FILE.py:Class."
        )
    if resume is None:
        return _new_run(parts, chosen, out)
    if out is not None and Path(out).resolve() != Path(resume).resolve():
        raise UserError(
            "--resume goes on in the run's own folder. Drop --out, or start a new run from its "
            "weights with --init."
        )
    return _resumed_run(RunFolder(resume), parts, chosen, cleanup)


def _new_run(parts: Parts, chosen: dict[str, Any], out: str | Path | None) -> Plan:
    config = resolve(chosen)
    plain_settings(config)
    parts = parts.completed_from(config)
    if parts.env_maker(config).is_instance:
        if chosen.get("num_envs", 1) > 1:
            raise UserError(
                "One environment object cannot be num_envs copies. Pass a class or a factory."
            )
        config = msgspec.structs.replace(config, num_envs=1)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.require_empty()
    return Plan(config, parts, frozenset(chosen), folder)


def _resumed_run(
    folder: RunFolder, parts: Parts, chosen: dict[str, Any], cleanup: contextlib.ExitStack
) -> Plan:
    written = folder.read_config()
    parts = parts.for_stored_run(written, _resume_words(folder, chosen.get("steps")))
    cleanup.enter_context(folder.locked())
    folder.remove_drafts()
    checkpoint = folder.read_latest(set_damaged_aside=True)
    # The user's own code may have moved since, so its name is not compared.
    moved = {name: chosen[name] for name in own_parts(written) if name in chosen}
    stored = stored_config(checkpoint) if checkpoint else written
    stored = msgspec.structs.replace(stored, **{k: getattr(written, k) for k in own_parts(written)})
    config = amend(
        amend(stored, msgspec.structs.asdict(written)),
        {k: v for k, v in chosen.items() if k not in moved},
    )
    if checkpoint and (done := checkpoint["learner"]["steps"]) >= config.steps + config.num_envs:
        raise UserError(
            f"{folder.path} has already made {done:,} steps. --steps is the total, so ask for more."
        )
    return Plan(
        msgspec.structs.replace(config, **moved), parts, frozenset(), folder, True, checkpoint
    )


def _resume_words(folder: RunFolder, steps: int | None = None) -> list[str]:
    words = ["parl-agents", "train", "dqn", "--resume", str(folder.path)]
    return [*words, "--steps", str(steps)] if steps else words
