"""One DQN run of a peer with the settings of zoo.json: peer.py sb3|sbx ENV SEED.

Run it in an environment made from benchmarks/requirements-peers.txt. It does not evaluate.
"""

import importlib
import json
import sys
import time
from pathlib import Path

import gymnasium

library, env_id, seed = sys.argv[1:]
zoo = json.loads(Path(__file__).with_name("zoo.json").read_bytes())[env_id]
if env_id.startswith("ALE/"):
    gymnasium.register_envs(importlib.import_module("ale_py"))
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(env_id, frameskip=1))
    env, policy, network = gymnasium.wrappers.FrameStackObservation(env, 4), "CnnPolicy", {}
else:
    env, policy, network = gymnasium.make(env_id), "MlpPolicy", {"net_arch": [256, 256]}

agent = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library]).DQN(
    policy,
    env,
    learning_rate=zoo["lr"],
    batch_size=zoo["batch_size"],
    buffer_size=zoo["buffer_size"],
    learning_starts=zoo["learning_starts"],
    gamma=zoo["gamma"],
    target_update_interval=zoo["target_sync_steps"],
    train_freq=zoo["train_every_steps"],
    gradient_steps=zoo["updates_per_train"],
    exploration_fraction=zoo["epsilon_decay_steps"] / zoo["steps"],
    exploration_final_eps=zoo["epsilon_end"],
    policy_kwargs=network,
    seed=int(seed),
)
start = time.perf_counter()
agent.learn(zoo["steps"])
print(json.dumps({"seconds": time.perf_counter() - start, "updates": agent._n_updates}))
