"""A hand-written loop in PARL's style. `sample`, `predict` and `learn` run compiled."""

import gymnasium

from parl_agents import DQNAgent, ReplayBuffer, evaluate
from parl_agents.algorithms import DQN
from parl_agents.models import QNetwork

env = gymnasium.make("CartPole-v1")
model = QNetwork(4, 2, hidden=(128, 128), dueling=True)
agent = DQNAgent(DQN(model, gamma=0.99, lr=1e-3, target_sync_updates=50), seed=0)
replay = ReplayBuffer(50_000, seed=0)

obs, _ = env.reset(seed=0)
for step in range(1, 100_001):
    action = agent.sample(obs)
    next_obs, reward, terminated, truncated, _ = env.step(action)
    # Only `terminated` stops the bootstrap. A time limit (`truncated`) must not.
    replay.append(obs, action, reward, next_obs, terminated, truncated)
    obs = env.reset()[0] if terminated or truncated else next_obs

    if step >= 1_000 and step % 4 == 0:
        agent.learn(*replay.sample_batch(64))
    if step % 2_000 == 0:
        mean_return = evaluate(agent, "CartPole-v1", episodes=10, seed=step).mean_return
        print(f"step {step}: greedy return {mean_return:.0f} ({agent.backend})")
        if mean_return == 500:
            break
