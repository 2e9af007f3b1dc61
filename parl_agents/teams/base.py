"""What the multi-agent trainers ask of an environment.

K is the copies, N the agents, A the actions, O the size of an observation and S that of the state.
"""

import abc
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from parl_agents.errors import UserError


class TeamSpaces(msgspec.Struct, frozen=True):
    n_agents: int
    n_actions: int
    obs_size: int
    state_size: int

    def describe(self) -> str:
        return (
            f"{self.n_agents} agents with {self.n_actions} actions, observations of size "
            f"{self.obs_size} and a state of size {self.state_size}"
        )


class Ending(NamedTuple):
    """How an episode ended."""

    terminated: bool  # A true end. Otherwise it was cut, and its value bootstraps.
    info: dict[str, float]  # The numbers and flags in the last step's info, such as battle_won.
    broken: bool = False  # The game crashed, so the episode is neither scored nor stored.


def check_replay_prefix(prefix: object) -> None:
    if set(str(prefix)) & set('/\\:*?"<>|\0'):
        raise UserError(
            f"env_args.replay_prefix={prefix!r} cannot start a file's name. Leave "
            'out / \\ : * ? " < > |, and give the folder as replay_dir.'
        )


class Teams(abc.ABC):
    """K copies of a cooperative environment. A copy never resets itself.

    `reset` and `step` write into `obs` [K, N, O], `state` [K, S] and `mask` [K, N, A]. Each agent
    always has a legal action, also when it is dead or gone, and after the episode's last step.
    """

    #: Whether an episode follows from its reset seed and its actions alone.
    repeatable = True
    #: Each agent's reward in the latest step, [K, N]. None if there is only the team's.
    own_rewards: np.ndarray | None = None

    def __init__(self, count: int, spaces: TeamSpaces, episode_limit: int | None) -> None:
        self.spaces = spaces
        self.episode_limit = episode_limit  # No episode is longer. None if that is not known.
        self.obs = np.zeros((count, spaces.n_agents, spaces.obs_size), np.float32)
        self.state = np.zeros((count, spaces.state_size), np.float32)
        self.mask = np.ones((count, spaces.n_agents, spaces.n_actions), bool)

    def __len__(self) -> int:
        return len(self.obs)

    @abc.abstractmethod
    def reset(self, seeds: Sequence[int]) -> None:
        """Start an episode in each of the first `len(seeds)` copies."""

    @abc.abstractmethod
    def step(
        self, actions: np.ndarray, running: np.ndarray
    ) -> tuple[np.ndarray, dict[int, Ending]]:
        """Step the copies that `running` [K] flags with `actions` [K, N], and leave the others.

        Returns a new float64 array of the team rewards [K], with 0 for the others, and the endings
        of this step by copy.
        """

    def start_recording(self) -> None:
        """Keep the episodes from here on for `save_replay`."""
        raise UserError("This environment has no replays. Battles and StarCraft II have.")

    def save_replay(self, folder: Path, gif: bool = False) -> list[Path]:
        """Write the recorded episodes, and return the files where they are known.

        `folder` serves where the environment's own `replay_dir` is not set.
        """
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027 (most have nothing to close)
        """Free what the copies hold."""
