"""A hand-written loop that acts under masks cannot learn without them."""

import gymnasium
import numpy as np
import pytest

from parl_agents import DQNAgent, PolicyAgent, ReplayBuffer, UserError
from parl_agents.algorithms import DQN, PPO
from parl_agents.models import ActorCritic, QNetwork

OBS = np.zeros((1, 4), np.float32)
STEP = (OBS, [0], [1.0], OBS, [False])


@pytest.mark.parametrize("name", ["next_mask", "mask"])
def test_learn_needs_masks_once_sample_had_one(name):
    if name == "mask":
        agent = PolicyAgent(PPO(ActorCritic(4, 2)), gymnasium.make("CartPole-v1"))
    else:
        agent = DQNAgent(DQN(QNetwork(4, 2)))
    agent.predict(OBS[0], mask=[1, 0])  # Only exploring makes experience.
    agent.learn(*STEP)
    updates = agent.alg.updates
    agent.sample(OBS[0], mask=[1, 0])
    agent.sample(OBS[0])
    with pytest.raises(UserError, match=f"Pass `{name}=` to learn"):
        agent.learn(*STEP)
    assert agent.alg.updates == updates
    agent.learn(*STEP, **{name: [[1, 0]]})
    assert agent.alg.updates > updates


def test_so_does_a_buffer():
    agent, replay = DQNAgent(DQN(QNetwork(4, 2))), ReplayBuffer(10)
    replay.append(OBS[0], agent.sample(OBS[0], mask=[1, 0]), 1.0, OBS[0], False)
    with pytest.raises(UserError, match="`next_mask=` to the buffer's append"):
        agent.learn_from(replay)
