"""Greedy evaluation, on seeds that training never uses."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from parl_agents.envs import EnvMaker
from parl_agents.errors import UserError
from parl_agents.experience import Episode
from parl_agents.families import family_of
from parl_agents.loading import open_run
from parl_agents.parts import Parts, own_parts
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import RunConfig
from parl_agents.user_code import reference_to, short_name

if TYPE_CHECKING:
    from parl_agents.agents.base import Agent

_MAX_EPISODES = 10**6


@dataclasses.dataclass(frozen=True)
class Evaluation:
    returns: tuple[float, ...]
    lengths: tuple[int, ...]
    infos: tuple[dict[str, float], ...] = dataclasses.field(default=(), repr=False)

    @classmethod
    def of(cls, episodes: Sequence[Episode]) -> "Evaluation":
        return cls(*map(tuple, zip(*episodes, strict=True)))

    @property
    def episodes(self) -> int:
        return len(self.returns)

    @property
    def mean_return(self) -> float:
        return math.fsum(self.returns) / self.episodes

    @property
    def std_return(self) -> float:
        return float(np.std(self.returns))

    @property
    def mean_length(self) -> float:
        return sum(self.lengths) / self.episodes

    @property
    def win_rate(self) -> float | None:
        """The share of battles won, if the environment reports `battle_won`."""
        if not any("battle_won" in info for info in self.infos):
            return None
        return sum(info.get("battle_won", 0) for info in self.infos) / self.episodes


def evaluate(
    agent: "Agent | str | Path",
    env: Any = None,
    episodes: int = 100,
    seed: int = 0,
    *,
    env_kwargs: dict[str, Any] | None = None,
    gif: str | Path | None = None,
    checkpoint: str = "latest",
    model: Any = None,
    algorithm: Any = None,
    mixer: Any = None,
) -> Evaluation:
    """Play greedy episodes with an agent or a run. `env` defaults to the run's own.

    With `gif`, the first episode is recorded there.
    """
    seeds = evaluation_seeds(episodes, seed)
    opened: Any = agent
    if isinstance(agent, str | os.PathLike):
        parts = Parts(algorithm, env, model, mixer)
        opened = open_run(agent, checkpoint, parts, ["evaluate"], needs_env=True)
    env, env_kwargs = environment_for(opened.config, env, env_kwargs)
    family = family_of(opened.FAMILY)
    return Evaluation.of(
        family.evaluate(opened, env, env_kwargs, seeds, Path(gif) if gif else None)
    )


def evaluation_seeds(episodes: int, seed: int) -> list[int]:
    if not 1 <= episodes <= _MAX_EPISODES or seed < 0:
        raise UserError(f"episodes must be from 1 to {_MAX_EPISODES:,}, and seed 0 or more.")
    seeds = Seeds(seed, Purpose.EVALUATION)
    return [seeds[index] for index in range(episodes)]


def environment_for(
    config: RunConfig | None, env: Any, env_kwargs: dict[str, Any] | None
) -> tuple[Any, dict[str, Any]]:
    """The environment and its arguments: those given, or else the run's."""
    if env is None:
        if config is None or "env" in own_parts(config):
            raise UserError("Pass the environment too: evaluate(agent, env).")
        env = config.env
    if env_kwargs is not None or config is None or EnvMaker(env).is_instance:
        return env, env_kwargs or {}
    # The run's own are meant for its own environment. A battle's suit the real game too.
    given, own = (
        short_name(name).replace("sc2/", "battle/") for name in (reference_to(env), config.env)
    )
    return env, config.env_kwargs if given == own else {}
