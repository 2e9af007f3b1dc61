"""Stable-Baselines3's side of interfaces.py: interface_peer.py ALGORITHM INPUT STEPS.

It has the sizes and the schedule of our defaults, but no double or dueling DQN and no normalising.
"""

import json
import sys
import time

import stable_baselines3 as sb3
from noise import INPUTS, Noise
from stable_baselines3.common.vec_env import DummyVecEnv

algorithm, kind, steps = sys.argv[1:]
width, copies, settings = {
    "dqn": (128, 1, {"batch_size": 64, "learning_starts": 1000, "buffer_size": int(steps)}),
    "a2c": (64, 8, {"n_steps": 16}),
    "ppo": (64, 8, {"n_steps": 128, "batch_size": 256}),
}[algorithm]
network = {"net_arch": [width, width]}
if kind == "images":  # Its convolutions end in the first linear layer.
    network = {"net_arch": [width], "features_extractor_kwargs": {"features_dim": width}}
envs = DummyVecEnv([lambda: Noise(**INPUTS[kind])] * copies)
policy = "CnnPolicy" if kind == "images" else "MlpPolicy"
agent = getattr(sb3, algorithm.upper())(policy, envs, policy_kwargs=network, **settings)
start = time.perf_counter()
agent.learn(int(steps))
print(json.dumps({"microseconds": 1e6 * (time.perf_counter() - start) / agent.num_timesteps}))
