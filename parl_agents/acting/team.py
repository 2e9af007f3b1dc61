"""How a team acts. K is the copies of the environment, N the agents, A the actions."""

from collections.abc import Callable, Sequence

import numpy as np

from parl_agents.acting.base import Acting
from parl_agents.acting.policy import exponential_noise
from parl_agents.replay.episodes import slot_type
from parl_agents.spaces import Columns
from parl_agents.teams.base import TeamSpaces

Actor = Callable[[np.ndarray, np.ndarray], np.ndarray]  # [K, N, O], [K, N, A] -> [K, N]


class TeamActing(Acting):
    FIXED = ("spaces", "_one_hots", "_memory_size", "note_shapes")

    spaces: TeamSpaces
    acted_epsilon: float  # That of the latest exploring actions.
    _one_hots: Sequence[str]
    _memory_size: int
    #: What an episode's slots hold for each agent, besides what they hold for every algorithm.
    note_shapes: dict[str, tuple[int, ...]] = {}  # noqa: RUF012

    @property
    def slot_type(self) -> np.dtype:
        return slot_type(self.spaces, self.note_shapes)

    def exploring_inputs(self, copies: int) -> Columns:
        columns = self.example_inputs(copies * self.spaces.n_agents)
        noise = np.ones(columns["mask"].shape, np.float32)
        return columns | {"noise": noise, "epsilon": np.zeros(1, np.float32)}

    def observe(self, episodes: Sequence[np.ndarray]) -> None:
        """Take these episodes' slots into the observation statistics, if there are any."""

    def actor(
        self,
        copies: int,
        epsilon: float | None,
        rng: np.random.Generator,
        notes: Columns | None = None,
    ) -> Actor:
        """Acts from the start of `copies` episodes, with its own memory. None is greedy.

        Each call leaves in `notes` what the slots record of it, as [K, N, ...].
        """
        carried = self.example_inputs(copies * self.spaces.n_agents)
        return lambda obs, mask: self._act(carried, obs, mask, epsilon, rng, notes)

    def example_inputs(self, rows: int) -> Columns:
        """The policy's inputs at an episode's start, for rows of agents in team order."""
        spaces, one_hots = self.spaces, self._one_hots
        indices = {"last_action": np.full(rows, -1), "agent_id": np.arange(rows) % spaces.n_agents}
        columns = {
            "obs": np.zeros((rows, spaces.obs_size), np.float32),
            "mask": np.ones((rows, spaces.n_actions), bool),
            **{name: indices[name].astype(np.int64) for name in one_hots},
        }
        if self._memory_size:
            columns["memory"] = np.zeros((rows, self._memory_size), np.float32)
        return columns

    def _act(
        self,
        carried: Columns,
        obs: np.ndarray,
        mask: np.ndarray,
        epsilon: float | None,
        rng: np.random.Generator,
        notes: Columns | None = None,
    ) -> np.ndarray:
        columns = carried | {
            "obs": obs.reshape(-1, obs.shape[2]),
            "mask": mask.reshape(-1, mask.shape[2]),
        }
        if epsilon is not None:
            noise = exponential_noise(rng, columns["mask"].shape)
            columns |= {"noise": noise, "epsilon": np.array([epsilon], np.float32)}
            self.acted_epsilon = epsilon
        outputs = self._policy(columns)
        if notes is not None and self.note_shapes:
            for name in self.note_shapes.keys() & {"log_prob", "memory"}:
                rows = carried[name].copy() if name in carried else outputs[name]
                notes[name] = rows.reshape(*obs.shape[:2], *self.note_shapes[name])
        for name, output in (("last_action", "action"), ("memory", "next_memory")):
            if name in carried:
                carried[name][...] = outputs[output]
        return outputs["action"].reshape(obs.shape[:2]).copy()
