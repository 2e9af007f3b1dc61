"""The DQN family's parts. `solo` puts them together."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import msgspec

from parl_agents.acting.step_source import example_slot, made_up_chunk
from parl_agents.actors.players import DQNPlayer
from parl_agents.errors import UserError
from parl_agents.families import solo
from parl_agents.parts import Parts
from parl_agents.settings.schema import DQNConfig
from parl_agents.spaces import Spaces

if TYPE_CHECKING:
    from parl_agents.agents.dqn import DQNAgent
    from parl_agents.training.dqn_learner import DQNLearner

assemble, build, evaluate = solo.assemble, solo.build, solo.evaluate


def require_suitable(spaces: Spaces) -> None:
    if spaces.action_array:
        kind = "continuous" if spaces.continuous else "not a single choice"
        raise UserError(
            f"DQN needs a Discrete action space, but this environment's is {kind}. Use: "
            "parl-agents train ppo. Or wrap it so that it offers a list of actions, for example "
            "with gymnasium.wrappers.DiscretizeAction."
        )


def builder() -> Callable[..., "DQNAgent"]:
    from parl_agents.agents.build import build_agent

    return build_agent


def fitted(
    config: DQNConfig, spaces: Spaces, parts: Parts, chosen: Collection[str]
) -> tuple["DQNAgent", float]:
    from parl_agents.agents.build import probe_model
    from parl_agents.agents.construct import fit_to_algorithm
    from parl_agents.agents.fit import ALGORITHM_SETTINGS, fit_to_classes

    agent = builder()(fit_to_classes(config, parts, chosen), spaces, parts)
    agent.config = fit_to_algorithm(agent.config, agent.alg, ALGORITHM_SETTINGS, chosen)
    return agent, probe_model(agent, agent.config)


def rehearse(agent: "DQNAgent") -> None:
    from parl_agents.training.dqn_learner import DQNLearner

    config = agent.config
    room = 2 * (config.frame_stack + config.burn_in + 8)
    small = msgspec.structs.replace(config, buffer_size=room, actors=0, sessions=0, num_envs=1)
    replay = DQNLearner(agent, small).replay
    replay.add(made_up_chunk(agent, config.frame_stack, steps=8))
    agent.update_from(replay, config.batch_size, updates=1)


def learner(agent: "DQNAgent", is_new: bool) -> "DQNLearner":
    from parl_agents.training.dqn_learner import DQNLearner

    made = DQNLearner(agent, agent.config)
    if is_new:
        made.replay.allocate(*example_slot(agent, agent.config.frame_stack))
    return made


def player(agent: "DQNAgent", env: Any, processes: int) -> DQNPlayer:
    return DQNPlayer(agent, env)


def hand_over(agent: "DQNAgent") -> None:
    config = agent.config
    agent.eval()
    steps = config.target_sync_steps or DQNConfig().target_sync_steps or 1
    updates = steps * config.updates_per_train // config.train_every_steps
    agent.alg.target_sync_updates = max(1, updates)
