"""What a call to `train` asks for: its settings, its code, its folder and where it starts."""

import contextlib
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents import user_code
from parl_agents.console import say
from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.loading import read_policy, stored_config
from parl_agents.parts import Parts, own_parts, part_flags, shell_line
from parl_agents.runs.folder import RunFolder
from parl_agents.settings.algorithms import BASE, SCHEMAS, base_of, plain_settings, schema_named
from parl_agents.settings.resolve import SettingsFile, amend, resolve, user_settings
from parl_agents.settings.schema import RunConfig
from parl_agents.settings.values import settings_of
from parl_agents.user_code import short_name

if TYPE_CHECKING:
    from parl_agents.training.loop import Loop


@dataclasses.dataclass
class Plan:
    config: RunConfig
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

    def start(self) -> dict[str, Any] | None:
        """The stored state whose weights the run begins with, if there is one."""
        if self.checkpoint or not self.config.init:
            return self.checkpoint
        state = read_policy(RunFolder(self.config.init))
        if (stored := stored_config(state)).FAMILY != self.config.FAMILY:
            raise UserError(
                f"{self.config.init} is a run of {stored.algorithm}, whose weights do not suit "
                f"{self.config.algorithm}. Drop init."
            )
        require_same_shaping(self.config.init, stored, self.config)
        layers = state["agent"]["layers"]
        if base_of(stored) != base_of(self.config) and layers.pop("mixer", None):
            say(f"Only the agents' network is taken, as the mixer is {base_of(stored)}'s.")
        return state

    def restore(self, loop: "Loop") -> None:
        """Put a loop that has not yet run where the run goes on from."""
        if self.checkpoint:
            loop.load_state_dict(self.checkpoint)

    def resume_command(self) -> str:
        assert self.folder
        words = _resume_words(self.folder, self.config)
        words += ["--cluster", self.config.cluster] if self.config.cluster else []
        return shell_line([*words, *part_flags(own_parts(self.config))])


def require_same_shaping(source: str | Path, stored: RunConfig, config: RunConfig) -> None:
    for name in config.SHAPING:
        if (value := getattr(stored, name)) != getattr(config, name):
            raise UserError(f"The weights of {source} need {name} to be {value}. Set it so.")


def make_plan(
    parts: Parts,
    out: str | Path | None,
    resume: str | Path | None,
    config_file: str | Path | None,
    preset: str | None,
    settings: dict[str, Any],
    cleanup: contextlib.ExitStack,
) -> Plan:
    file, asked = SettingsFile.read(config_file), parts.algorithm
    if _is_name(asked):
        parts = dataclasses.replace(parts, algorithm=None)  # A run or a file may name a subclass.
    if resume is None:
        schema = schema_of(asked or file.get(BASE) or file.get("algorithm") or "dqn")
    else:
        schema = type(RunFolder(resume).read_config())
        if _is_name(asked) and schema_named(asked) is not schema:
            raise UserError(f"{resume} is a run of {schema().algorithm}, not {asked}. Name that.")
    chosen = user_settings(schema, settings | parts.references(), file, preset)
    if "prices" in chosen:
        from parl_agents.trading.price_file import pinned

        chosen |= pinned(chosen["prices"])
    if _is_name(chosen.get("algorithm")):
        schema_named(chosen.pop("algorithm"))
    if resume is None:
        return _new_run(schema, parts, chosen, out)
    if out is not None and Path(out).resolve() != Path(resume).resolve():
        raise UserError(
            "--resume goes on in the run's own folder. Drop --out, or start a new run from its "
            "weights with --init."
        )
    return _resumed_run(RunFolder(resume), parts, chosen, cleanup)


def _is_name(algorithm: Any) -> bool:
    return isinstance(algorithm, str) and ":" not in algorithm and not algorithm.startswith("<")


def schema_of(algorithm: Any) -> type[RunConfig]:
    """A user's class has the settings of the algorithm that it extends."""
    if _is_name(algorithm):
        return schema_named(algorithm)
    if isinstance(algorithm, str) and algorithm.startswith("<"):
        return SCHEMAS["dqn"]  # It has no file, which is told once the settings are read.
    own = user_code.resolve(algorithm) if isinstance(algorithm, str) else algorithm
    name = getattr(own, "NAME", "") if isinstance(own, type) else ""
    if name not in SCHEMAS:
        names = ", ".join(map(str.upper, SCHEMAS))
        raise UserError(f"Expected a subclass of parl_agents.algorithms.{names}, not {own!r}.")
    return SCHEMAS[name]


def _new_run(
    schema: type[RunConfig], parts: Parts, chosen: dict[str, Any], out: str | Path | None
) -> Plan:
    config = resolve(schema, _settings_going_live(schema, parts, chosen) | chosen)
    plain_settings(config)
    parts = parts.completed_from(config)
    if EnvMaker(parts.env).is_instance:
        if chosen.get("num_envs", 1) > 1:
            raise UserError(
                "One environment object cannot be num_envs copies. Pass a class or a factory."
            )
        config = msgspec.structs.replace(config, num_envs=1)
    folder = None if out is None else RunFolder(out)
    if folder:
        folder.require_empty()
    return Plan(config, parts, frozenset(chosen), folder)


def _settings_going_live(
    schema: type[RunConfig], parts: Parts, chosen: dict[str, Any]
) -> dict[str, Any]:
    """`--init RUN --clock wall` takes all else from that run, if it was one of sessions."""
    run = chosen.get("init")
    if not (run and "clock" in chosen and RunFolder(run).config_path.is_file()):
        return {}
    stored = RunFolder(run).read_config()
    if type(stored) is not schema or not stored.sessions:
        return {}
    own = own_parts(stored)
    command = ["parl-agents", "train", base_of(stored), "--init", run, "--clock", chosen["clock"]]
    parts.for_stored_run(stored, command, own.keys() - chosen.keys())
    left_out = {*own, *stored.RESUMABLE, "decision_delay_seconds", "decision_jitter_seconds"}
    if short_name(chosen.get("env", stored.env)) != short_name(stored.env):
        left_out |= {"env_kwargs", "prices", "max_episode_steps"}
    if chosen.keys() & stored.TARGET_SYNCS:
        left_out.update(stored.TARGET_SYNCS)
    kept = {name: getattr(stored, name) for name in settings_of(schema) if name not in left_out}
    if "epsilon_end" in kept:  # Or the trained policy would begin by acting at random.
        kept["epsilon_start"] = chosen.get("epsilon_end", kept["epsilon_end"])
    return kept


def _resumed_run(
    folder: RunFolder, parts: Parts, chosen: dict[str, Any], cleanup: contextlib.ExitStack
) -> Plan:
    written = folder.read_config()
    parts = parts.for_stored_run(written, _resume_words(folder, written, chosen.get("steps")))
    cleanup.enter_context(folder.locked())
    folder.remove_drafts()
    checkpoint = folder.read_latest(set_damaged_aside=True)
    # The user's own code may have moved since, so its name is not compared.
    moved = {name: chosen[name] for name in own_parts(written) if name in chosen}
    stored = stored_config(checkpoint) if checkpoint else written
    stored = msgspec.structs.replace(stored, **{k: getattr(written, k) for k in own_parts(written)})
    config = amend(
        # A cluster can run code here, so it is only ever the one that the user names now.
        amend(stored, msgspec.structs.asdict(written) | {"cluster": None}),
        {k: v for k, v in chosen.items() if k not in moved},
    )
    if config.cluster and not config.actors:
        raise UserError(f"{folder.path} is a run without actors. Drop cluster, or use --init.")
    done = checkpoint["learner"]["steps"] if checkpoint else 0
    if config.steps < min(done, stored.steps):  # A run may end a little past its own total.
        raise UserError(
            f"{folder.path} has already made {done:,} steps. --steps is the total, so ask for more."
        )
    return Plan(
        msgspec.structs.replace(config, **moved), parts, frozenset(), folder, True, checkpoint
    )


def _resume_words(folder: RunFolder, config: RunConfig, steps: int | None = None) -> list[str]:
    words = ["parl-agents", "train", base_of(config), "--resume", str(folder.path)]
    return [*words, "--steps", str(steps)] if steps else words
