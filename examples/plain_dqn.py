"""A DQN as people write it by hand, in plain Paddle, with the old four-value loop.

parl-agents check examples/plain_dqn.py:train            # sound
parl-agents check examples/plain_dqn.py:train_faulty     # one line of the loop differs
python examples/plain_dqn.py                             # CartPole
"""

import random
from collections import deque
from typing import Any

import numpy as np
import paddle
from paddle import nn

BATCH_SIZE = 64
LEARNING_STARTS = 200
TRAIN_EVERY_STEPS = 2
TARGET_SYNC_STEPS = 100


def network(inputs: int, outputs: int) -> nn.Layer:
    return nn.Sequential(
        nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, outputs)
    )


def tensor(rows: Any, dtype: str = "float32") -> paddle.Tensor:
    return paddle.to_tensor(np.array(rows, dtype))


class Agent:
    def __init__(self, obs_dim: int, act_dim: int, gamma: float) -> None:
        self.gamma = gamma
        self.model, self.target = network(obs_dim, act_dim), network(obs_dim, act_dim)
        self.optimizer = paddle.optimizer.Adam(1e-3, parameters=self.model.parameters())
        self.sync_target()

    def sync_target(self) -> None:
        self.target.set_state_dict(self.model.state_dict())

    def q_values(self, state: np.ndarray) -> np.ndarray:
        with paddle.no_grad():
            return self.model(tensor([state])).numpy()[0]

    def predict(self, state: np.ndarray) -> int:
        return int(self.q_values(state).argmax())

    def learn(self, batch: list[tuple]) -> None:
        """A step that has no next state is a true end."""
        states, actions, rewards, next_states = zip(*batch, strict=True)
        goes_on = tensor([state is not None for state in next_states])
        following = tensor([states[0] if state is None else state for state in next_states])
        with paddle.no_grad():
            best_next = self.target(following).max(axis=1)
        target = tensor(rewards) + self.gamma * goes_on * best_next
        taken = tensor(actions, "int64").unsqueeze(1)
        q = paddle.take_along_axis(self.model(tensor(states)), taken, axis=1).squeeze(1)
        loss = ((q - target) ** 2).mean()
        self.optimizer.clear_grad()
        loss.backward()
        self.optimizer.step()


def train(env: Any, steps: int, gamma: float, always_store_next: bool = False) -> Agent:
    agent = Agent(env.observation_space.shape[0], env.action_space.n, gamma)
    memory: deque[tuple] = deque(maxlen=20_000)
    state = env.reset()
    for step in range(1, steps + 1):
        epsilon = max(0.1, 1 - 2 * step / steps)
        action = env.action_space.sample() if random.random() < epsilon else agent.predict(state)
        next_state, reward, done, info = env.step(action)

        true_end = done and not info.get("TimeLimit.truncated", False)
        stored_next = None if true_end and not always_store_next else next_state
        memory.append((state, action, reward, stored_next))
        state = env.reset() if done else next_state

        if step >= LEARNING_STARTS and step % TRAIN_EVERY_STEPS == 0:
            agent.learn(random.sample(memory, BATCH_SIZE))
        if step % TARGET_SYNC_STEPS == 0:
            agent.sync_target()
    return agent


def train_faulty(env: Any, steps: int, gamma: float) -> Agent:
    """`learn` is right, but the loop always stores a next state, so every true end bootstraps."""
    return train(env, steps, gamma, always_store_next=True)


if __name__ == "__main__":
    from parl_agents import FourValueEnv

    cart_pole = FourValueEnv("CartPole-v1")
    for program in (train, train_faulty):
        trained, total = program(cart_pole, 20_000, 0.99), 0.0
        for _ in range(10):
            state, done = cart_pole.reset(), False
            while not done:
                state, reward, done, _ = cart_pole.step(trained.predict(state))
                total += reward
        print(f"{program.__name__}: mean return {total / 10:.0f}")
