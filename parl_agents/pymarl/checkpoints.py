"""Finds the step that `checkpoint_path` and `load_step` name, and goes on from it."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import msgspec

from parl_agents.battle.options import Options
from parl_agents.console import say
from parl_agents.errors import UserError
from parl_agents.loading import POLICY_ENTRIES, stored_config
from parl_agents.parts import own_parts
from parl_agents.pymarl import weights
from parl_agents.pymarl.keys import Keys
from parl_agents.pymarl.record import numbered_folders
from parl_agents.pymarl.saving import without_episodes
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.state_file import read_state
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.policy_schema import IPPOConfig
from parl_agents.settings.schema import RunConfig
from parl_agents.training.loop import Loop
from parl_agents.training.plan import require_same_shaping
from parl_agents.user_code import short_name

_KEY_OF_PART = {"algorithm": "learner", "model": "agent", "mixer": "mixer"}
# These stay as the model had them.
_WITHOUT_KEYS = ("normalize_observations", "reward_scale", "activation")


@dataclasses.dataclass(frozen=True)
class Saved:
    t_env: int
    state: dict[str, Any]  # A checkpoint or, from PyMARL, only `agent` with its `layers`.
    settings: dict[str, Any]  # What the model needs and PyMARL has no key for.

    def restore(self, loop: Loop) -> None:
        """The networks are loaded already. The new run keeps metrics and a clock of its own."""
        state = loop.state_dict()
        if "learner" in self.state:
            state |= self._continued(state, loop.learner.agent.config)
        else:
            say("Only PyMARL's weights are taken: the optimiser and the episode count start anew.")
            state["agent"]["steps"] = state["learner"]["steps"] = self.t_env
        state["loop"]["reviewed_steps"] = self.t_env
        loop.load_state_dict(state)

    def _continued(self, fresh: dict[str, Any], config: RunConfig) -> dict[str, Any]:
        state, stored = self.state, stored_config(self.state)
        if _task(stored) != _task(config):
            say(f"The saved episodes are left out, as {stored.env} or its env_args have changed.")
            state = without_episodes(state)
        agent, learner, source = (state[name] for name in ("agent", "learner", "source"))
        if state["config"]["optimizer"] != fresh["config"]["optimizer"]:
            say(f"The optimiser starts anew, as the saved one is {state['config']['optimizer']}.")
            agent = agent | {k: v for k, v in fresh["agent"].items() if k.endswith("optimizer")}
        if stored.seed != config.seed or stored.actors:
            agent, source = agent | {"rng": fresh["agent"]["rng"]}, fresh["source"]
            learner["replay"]["rng"] = fresh["learner"]["replay"]["rng"]
        return {"agent": agent, "learner": learner, "source": source}


def _task(config: RunConfig) -> tuple[str, dict[str, Any]]:
    """The environment, and those of its arguments that can make a difference to an episode."""
    usual = {}
    if config.env.startswith(("battle/", "sc2/")):
        usual = msgspec.structs.asdict(Options())
    arguments = (usual | config.env_kwargs).items()
    return config.env, {k: v for k, v in arguments if not k.startswith("replay_")}


def read_saved(keys: Keys, config: RunConfig, log: logging.Logger) -> Saved:
    path = _chosen(Path(keys.checkpoint_path or "").expanduser(), keys.load_step)
    log.info("Loading model from %s", path)
    only = POLICY_ENTRIES if keys.only_tests else None
    state = read_state(path, only) if path.is_file() else RunFolder(path).read_latest(only)
    if state is None and isinstance(config, IPPOConfig):
        raise UserError(f"{path} holds PyMARL's weights, which do not suit {base_of(config)}.")
    if state is None:
        layers = weights.read_layers(path, config, keys.only_tests)
        saved = Saved(_step_of(path), {"agent": {"layers": layers}}, {})
    else:
        stored = stored_config(state)
        _require_same_classes(path, stored, config)
        had = {k: getattr(stored, k) for k in _WITHOUT_KEYS if hasattr(stored, k)}
        kept = {name: value for name, value in had.items() if value != getattr(config, name)}
        for name, value in kept.items():
            say(f"The model was trained with {name}={value}, which stays.")
        require_same_shaping(path, stored, msgspec.structs.replace(config, **kept))
        saved = Saved(state["agent"]["steps"], state, kept)
    width = len(saved.state["agent"]["layers"]["model"].get("head.weight", ()))
    if config.model is None and width not in (0, config.hidden[-1]):
        raise UserError(f"The agent in {path} is {width} wide. Add rnn_hidden_dim={width}.")
    if saved.t_env >= keys.t_max and not keys.only_tests:
        raise UserError(
            f"{path} has made {saved.t_env:,} steps, and t_max={keys.t_max} is the total. Raise "
            "t_max, or add evaluate=True."
        )
    return saved


def _chosen(folder: Path, load_step: int) -> Path:
    """A step's folder, or one checkpoint of a run."""
    if not folder.is_dir():
        raise UserError(
            f"checkpoint_path={folder} is not a folder. Check the path and the current folder."
        )
    if checkpoints := RunFolder(folder).checkpoints():
        steps = {_step_of(file): file for file in checkpoints} if load_step else {0: folder}
    elif weights.has_weights(folder):
        steps = {_step_of(folder): folder}
    else:
        steps = {
            step: path
            for step, path in numbered_folders(folder).items()
            if weights.has_weights(path) or RunFolder(path).checkpoints()
            if not (path / "run.json").exists()  # Its number is a run's id.
        }
    if not steps:
        raise UserError(
            f"checkpoint_path={folder} holds no saved steps. Name one run's folder in models/ "
            "(save_model=True writes it), a step's folder in that, or one run's folder in sacred/."
        )
    nearest = min(sorted(steps), key=lambda step: abs(step - load_step))
    path = steps[nearest if load_step else max(steps)]
    weights.require_converted(path, folder)
    return path


def _step_of(path: Path) -> int:
    digits = path.resolve().stem.removeprefix("step-")
    return int(digits) if digits.isdecimal() else 0


def _require_same_classes(path: Path, stored: RunConfig, config: RunConfig) -> None:
    if base_of(stored) != base_of(config):
        raise UserError(
            f"{path} is a model of {base_of(stored)}, not {base_of(config)}. Give its --config."
        )
    had, has = own_parts(stored), own_parts(config)
    for part, key in _KEY_OF_PART.items():
        if short_name(had.get(part, "")) != short_name(has.get(part, "")):
            fix = f"Add {key}={had[part]}" if part in had else f"Drop {key}={has[part]}"
            raise UserError(f"{path} was trained with another {key}. {fix}.")
