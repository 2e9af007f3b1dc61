"""PyMARL's side of team_update.py. It times some updates for each line of its input."""

import logging
import sys
import time
import types
from pathlib import Path

import torch
import yaml
from team_batches import BATCH_SIZES, MAPS, episodes

source, algorithm, name, count = Path(sys.argv[1], "src"), *sys.argv[2:]
sys.path.insert(0, str(source))

from components.episode_buffer import EpisodeBatch, ReplayBuffer  # noqa: E402
from components.transforms import OneHot  # noqa: E402
from controllers import REGISTRY as CONTROLLERS  # noqa: E402
from learners import REGISTRY as LEARNERS  # noqa: E402

(agents, actions, obs_size, state_size), limit, _ = MAPS[name]
settings = {"n_agents": agents, "n_actions": actions, "state_shape": state_size, "device": "cpu"}
for file in ("default.yaml", f"algs/{algorithm}.yaml"):
    settings |= yaml.safe_load((source / "config" / file).read_bytes())
args = types.SimpleNamespace(**settings)
scheme = {
    "state": {"vshape": state_size},
    "obs": {"vshape": obs_size, "group": "agents"},
    "actions": {"vshape": (1,), "group": "agents", "dtype": torch.long},
    "avail_actions": {"vshape": (actions,), "group": "agents", "dtype": torch.int},
    "reward": {"vshape": (1,)},
    "terminated": {"vshape": (1,), "dtype": torch.uint8},
}
groups, one_hot = {"agents": agents}, {"actions": ("actions_onehot", [OneHot(actions)])}
buffer = ReplayBuffer(scheme, groups, int(count), limit + 1, preprocess=one_hot)
for fields in episodes(name, int(count)):
    episode = EpisodeBatch(scheme, groups, 1, limit + 1, preprocess=one_hot)
    fields["actions"], fields["avail_actions"] = fields.pop("action"), fields.pop("mask")
    episode.update(fields, ts=slice(0, len(fields["obs"])))
    buffer.insert_episode_batch(episode)
logger = types.SimpleNamespace(log_stat=lambda *_: None, console_logger=logging.getLogger())
controller = CONTROLLERS[args.mac](buffer.scheme, groups, args)
learner = LEARNERS[args.learner](controller, buffer.scheme, logger, args)

print(sum(tensor.nbytes for tensor in buffer.data.transition_data.values()), flush=True)
for line in sys.stdin:
    threads, updates = map(int, line.split())
    torch.set_num_threads(threads)
    start = time.perf_counter()
    for _ in range(updates):
        batch = buffer.sample(BATCH_SIZES[algorithm])
        learner.train(batch[:, : batch.max_t_filled()], 0, 0)
    print((time.perf_counter() - start) / updates, flush=True)
