"""One run of a peer with the settings of policy_zoo.json: policy_peer.py sb3|sbx ppo|a2c ENV SEED.

Run it in an environment made from benchmarks/requirements-peers.txt. It does not evaluate.
"""

import importlib
import json
import sys
import time
from pathlib import Path

from stable_baselines3.common.env_util import make_vec_env

THEIR_NAMES = {
    "rollout_steps": "n_steps",
    "epochs": "n_epochs",
    "lr": "learning_rate",
    "entropy_weight": "ent_coef",
}

library, algorithm, env_id, seed = sys.argv[1:]
zoo = json.loads(Path(__file__).with_name("policy_zoo.json").read_bytes())[f"{algorithm} {env_id}"]
steps, envs = zoo.pop("steps"), make_vec_env(env_id, zoo.pop("num_envs"))
package = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[library])
settings = {THEIR_NAMES.get(name, name): value for name, value in zoo.items()}
agent = getattr(package, algorithm.upper())("MlpPolicy", envs, seed=int(seed), **settings)
start = time.perf_counter()
agent.learn(steps)
last = [episode["r"] for episode in agent.ep_info_buffer]
print(json.dumps({"seconds": time.perf_counter() - start, "train_return": sum(last) / len(last)}))
