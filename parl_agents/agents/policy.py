"""The Agent of A2C, A3C and PPO."""

from typing import Any

import numpy as np

from parl_agents.acting.policy import PolicyActing
from parl_agents.agents.inputs import Inputs
from parl_agents.agents.on_policy import OnPolicyAgent
from parl_agents.algorithms import A2C, IPPO
from parl_agents.algorithms.distributions import ActionHead
from parl_agents.compile import Function
from parl_agents.envs.adapter import adapt
from parl_agents.envs.describe import describe
from parl_agents.errors import UserError
from parl_agents.experience.advantages import block_size, in_blocks
from parl_agents.experience.trajectories import Trajectories
from parl_agents.models import Preprocess
from parl_agents.spaces import Columns, Spaces, rows_of


class PolicyAgent(PolicyActing, OnPolicyAgent):
    """Draws actions from its policy, and learns from the steps that it has just taken.

    `spaces` is an environment, or its `Spaces`. Observations and actions are the environment's.
    """

    FAMILY = "policy"

    def __init__(
        self,
        algorithm: A2C,
        spaces: Any,
        *,
        normalize_observations: bool = False,
        normalize_rewards: bool = False,
        compile: bool = True,
        seed: int | None = None,
    ) -> None:
        if not isinstance(algorithm, A2C) or isinstance(algorithm, IPPO):
            raise UserError(f"PolicyAgent needs A2C, A3C or PPO, not {algorithm!r}.")
        self.spaces = spaces if isinstance(spaces, Spaces) else describe(adapt(spaces))
        algorithm.preprocess = Preprocess(self.spaces, normalize_observations)
        algorithm.actions = ActionHead(self.spaces.action_array, self.spaces.first_action)
        super().__init__(algorithm, seed)
        self.state_size: int = getattr(algorithm.model, "state_size", 0)
        self.policy_outputs = ["action"] + ["probabilities"] * (not self.spaces.continuous)
        self.policy_outputs += ["next_state"] * bool(self.state_size)
        self._inputs = Inputs(self.spaces)
        self._memory: np.ndarray | None = None
        self._learned_until: tuple[Columns, np.ndarray] | None = None  # The last step's outcome.
        self._policy: Function = Function(algorithm.policy, algorithm.model, "Acting", compile)
        self._score = Function(algorithm.log_probs, algorithm.model, "Scoring", compile)
        self._set_up_learning(normalize_rewards, compile)

    def sample(self, obs: Any, mask: Any = None) -> Any:
        """An action drawn from the policy for one observation, or an array of them for a batch."""
        return self._answer(obs, mask, explore=True)

    def predict(self, obs: Any, mask: Any = None) -> Any:
        """The likeliest action. `mask` flags the legal ones, unless `obs` holds an action_mask."""
        return self._answer(obs, mask, explore=False)

    def probabilities(self, obs: Any, mask: Any = None) -> np.ndarray:
        """Of each discrete action. A recurrent agent's memory does not move."""
        if self.spaces.continuous:
            raise UserError("Continuous actions have no list of probabilities.")
        return self._peek(self._policy, "probabilities", obs, mask)

    def value(self, obs: Any) -> np.ndarray:
        """The expected discounted return, in the environment's own rewards."""
        return self._peek(self._values, "value", obs, None) / np.float32(self._rewards.scale)

    def reset(self) -> None:
        """Clear a recurrent agent's memory. Call it when an episode starts."""
        self._memory = None

    def learn(
        self,
        obs: Any,
        action: Any,
        reward: Any,
        next_obs: Any,
        terminated: Any,
        truncated: Any = None,
        mask: Any = None,
    ) -> float:
        """Learn from the steps sampled since the last call, in time order; returns the last loss.

        `terminated` marks true ends only. A step whose `next_obs` is not the next row's `obs` also
        ends its trace, so several environments' steps may stand one after another.
        """
        seen, following, steps = self._inputs.transitions(
            obs, action, reward, next_obs, terminated, mask=mask
        )
        self._inputs.require_mask(seen, "mask", "learn()")
        for row, legal in enumerate(seen.get("mask", ())):
            if not self.spaces.allows(legal, steps["action"][row]):
                raise UserError(f"The mask of step {row} forbids its action. Nothing was learned.")
        rows, ends = rows_of(seen), steps["terminated"]
        stops = ends if truncated is None else ends | self._inputs.flags(truncated, rows)
        following.pop("mask", None)
        continues = np.append(
            ~stops[:-1] & _equal(following, seen, slice(-1), slice(1, None)), False
        )
        starts = np.append(not self._goes_on(seen), ~continues[:-1])
        if self.state_size:
            seen["state"], following["state"] = self._remembered(seen, starts)
        last = {name: column[-1:] for name, column in following.items()}
        self._learned_until = None if stops[-1] else (last, last.pop("state", np.zeros(0)))
        with self.evaluating():
            scored = seen | {"action": steps["action"]}
            log_prob = in_blocks(self._score, "log_prob", scored, block_size(scored, rows), rows)
        trajectories = Trajectories(
            seen, steps["action"], log_prob, steps["reward"], ends, continues,
            credited=np.ones(rows, bool), starts=starts, stream=np.zeros(rows, int),
            last_inputs={k: column[~(continues | ends)] for k, column in following.items()},
        )  # fmt: skip
        return self._finite_loss(self.update_on(trajectories)[1])

    def observe_inputs(self, inputs: Columns) -> None:
        self.alg.preprocess.observe(inputs)

    def probe(self, columns: Columns) -> Columns:
        """The policy's outputs and the value, eagerly and in eval mode, to leave no trace."""
        columns = self._with_state(columns, None)
        with self.evaluating():
            return self._policy.eagerly(columns) | self._values.eagerly(columns)

    def example_inputs(self, rows: int) -> Columns:
        return self._with_state(self.spaces.example(rows), None)

    def _goes_on(self, seen: Columns) -> bool:
        """Whether these steps go on with the episode that the last call ended in."""
        until = self._learned_until
        return until is not None and bool(_equal(until[0], seen, slice(1), slice(1))[0])

    def _remembered(self, seen: Columns, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The memory before and after each row."""
        before, after = np.zeros((2, len(starts), self.state_size), np.float32)
        with self.evaluating():
            for row, start in enumerate(starts):
                if not start:
                    before[row] = after[row - 1] if row else self._learned_until[1][0]  # type: ignore[index]
                columns = {name: column[row : row + 1] for name, column in seen.items()}
                after[row] = self._policy(columns | {"state": before[row : row + 1]})["next_state"]
        return before, after

    def _peek(self, function: Function, output: str, obs: Any, mask: Any) -> np.ndarray:
        columns, single = self._inputs.observations(obs, mask)
        values = function(self._with_state(columns, self._memory))[output]
        return values[0].copy() if single else values.copy()

    def _answer(self, obs: Any, mask: Any, explore: bool) -> Any:
        columns, single = self._inputs.to_act_on(obs, mask, explore)
        actions, self._memory, _ = self.act(columns, self._memory, explore)
        for_env = self.spaces.for_env(actions)
        return for_env[0] if single else np.array(for_env)


def _equal(first: Columns, second: Columns, of_first: slice, of_second: slice) -> np.ndarray:
    """For each pair of rows, whether all of `first`'s columns are the same in `second`."""
    same = [first[name][of_first] == second[name][of_second] for name in first]
    return np.all([flags.all(axis=tuple(range(1, flags.ndim))) for flags in same], axis=0)
