"""PPO with your own Model, loss and loop. `sample` and `learn` run compiled."""

import gymnasium
import paddle
from paddle import Tensor, nn

import parl_agents as pa
from parl_agents.algorithms import PPO
from parl_agents.algorithms.base import Batch
from parl_agents.models import Model


class TwoHeads(Model):
    def __init__(self, obs_size: int, n_actions: int) -> None:
        super().__init__()
        self.actor = nn.Sequential(nn.Linear(obs_size, 64), nn.Tanh(), nn.Linear(64, n_actions))
        self.critic = nn.Sequential(nn.Linear(obs_size, 64), nn.Tanh(), nn.Linear(64, 1))

    def policy(self, obs: Tensor) -> Tensor:
        return self.actor(obs)

    def value(self, obs: Tensor) -> Tensor:
        return self.critic(obs)


class PenalisedPPO(PPO):
    """Also pays for moving away from the policy that acted."""

    def surrogate(self, log_prob: Tensor, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        gain, named = super().surrogate(log_prob, batch)
        penalty = (log_prob - batch.log_prob).square()
        return gain - 0.1 * penalty, named | {"penalty": penalty.mean()}


paddle.seed(0)
env = gymnasium.make("CartPole-v1")
algorithm = PenalisedPPO(TwoHeads(4, 2), lr=2e-3, batch_size=128)
agent = pa.PolicyAgent(algorithm, env, normalize_rewards=True, seed=0)

obs, _ = env.reset(seed=0)
for _ in range(200):
    steps = []
    for _ in range(1024):
        action = agent.sample(obs)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        steps.append((obs, action, reward, next_obs, terminated, truncated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    agent.learn(*zip(*steps, strict=True))

    mean_return = pa.evaluate(agent, "CartPole-v1", episodes=10, seed=agent.steps).mean_return
    print(f"step {agent.steps}: greedy return {mean_return:.0f} ({agent.backend})")
    if mean_return == 500:
        break
