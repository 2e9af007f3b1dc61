"""Stable-Baselines3's side of `actors.py compute`. It prints its steps a second."""

import json
import sys
import time

import torch
from actor_envs import Slow
from stable_baselines3 import DQN
from stable_baselines3.common.vec_env import SubprocVecEnv

if __name__ == "__main__":
    torch.set_num_threads(1)  # Its faster choice here.
    steps = int(sys.argv[1])
    envs = SubprocVecEnv([lambda: Slow(work=0.001)] * 2)
    # One update for each 4 steps: train_freq counts steps of both copies at once.
    settings = {"train_freq": 8, "gradient_steps": 4, "batch_size": 64, "learning_starts": 100}
    model = DQN("MlpPolicy", envs, policy_kwargs={"net_arch": [128, 128]}, **settings)
    model.learn(1000)
    start = time.perf_counter()
    model.learn(steps, reset_num_timesteps=False)
    print(json.dumps({"rate": steps / (time.perf_counter() - start)}))
