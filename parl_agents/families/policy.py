"""The parts of A2C, A3C and PPO. `solo` puts them together."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from parl_agents.acting.step_source import made_up_chunk
from parl_agents.actors.players import Player, PolicyPlayer
from parl_agents.actors.workers import Host
from parl_agents.errors import UserError
from parl_agents.experience.trajectories import from_chunks
from parl_agents.families import solo
from parl_agents.parts import Parts
from parl_agents.settings.policy_schema import A3CConfig, PolicyConfig
from parl_agents.spaces import Spaces

if TYPE_CHECKING:
    from parl_agents.agents.policy import PolicyAgent
    from parl_agents.training.learner import Learner

_REHEARSED_ROWS = 512
assemble, build, evaluate = solo.assemble, solo.build, solo.evaluate


def require_suitable(spaces: Spaces) -> None:
    if spaces.masked and spaces.continuous:
        raise UserError("Continuous actions take no action mask. Drop it from the environment.")


def builder() -> Callable[..., "PolicyAgent"]:
    from parl_agents.agents.build_policy import build_agent

    return build_agent


def fitted(
    config: PolicyConfig, spaces: Spaces, parts: Parts, chosen: Collection[str]
) -> tuple["PolicyAgent", float]:
    from parl_agents.agents.build_policy import fit_to_classes, probe_model

    agent = builder()(config, spaces, parts)
    if isinstance(config, A3CConfig) and agent.learns_itself:
        raise UserError("A3C's workers take the gradient of loss(). Override that, not learn().")
    agent.config = fit_to_classes(agent, parts, chosen)
    return agent, probe_model(agent, agent.config)


def rehearse(agent: "PolicyAgent") -> None:
    config, epochs = agent.config, agent.alg.epochs
    rows = config.rollout_steps * (1 if isinstance(config, A3CConfig) else config.streams)
    enough = max(_REHEARSED_ROWS, 2 * (agent.alg.batch_size or rows))  # For the same shapes.
    agent.alg.epochs = 1
    agent.update_on(from_chunks([made_up_chunk(agent, config.frame_stack, min(rows, enough))]))
    agent.alg.epochs = epochs


def learner(agent: "PolicyAgent", is_new: bool) -> "Learner":
    from parl_agents.training.policy_learner import AsyncLearner, RolloutLearner

    config = agent.config
    if isinstance(config, A3CConfig):
        return AsyncLearner(agent, config)
    return RolloutLearner(agent, config)


def player(agent: "PolicyAgent", env: Any, processes: int) -> Player:
    is_a3c = isinstance(agent.config, A3CConfig)
    return Host(agent, env, processes) if is_a3c else PolicyPlayer(agent, env)


def hand_over(agent: "PolicyAgent") -> None:
    agent.eval()
