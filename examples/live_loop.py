"""Your own loop stays in control, in four threads, while PPO learns in the background."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import gymnasium

import parl_agents as pa


def control(_: int) -> None:
    system = gymnasium.make("CartPole-v1")  # In place of a robot or a market.
    with contextlib.suppress(pa.ClosedError):  # The run has made its steps.
        while True:
            with agent.open() as episode:
                obs, _ = system.reset(seed=episode.seed)
                terminated = truncated = False
                while not (terminated or truncated):
                    obs, reward, terminated, truncated, _ = system.step(episode.act(obs))
                    episode.reward(reward)
                episode.end(obs, truncated=not terminated)


spaces = gymnasium.make("CartPole-v1").observation_space, 2
# A simulator can wait for the learner. For a system that cannot, leave the clock out.
agent = pa.live("ppo", *spaces, sessions=4, clock="virtual", steps=30_000, eval_episodes=0)
with ThreadPoolExecutor(4) as threads, agent:
    list(threads.map(control, range(4)))
print(pa.evaluate(agent.result().agent, "CartPole-v1", episodes=20).mean_return)
