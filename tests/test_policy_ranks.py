"""The actor-critics on several ranks, which listen only on loopback."""

import sys

import pytest
from policy_tasks import Drift, TeamCue, train
from test_ranks import assert_ranks_learn_as_one, started_group, warm_ranks  # noqa: F401

import parl_agents as pa

pytestmark = [
    pytest.mark.system,
    pytest.mark.usefixtures("no_curve"),
    pytest.mark.skipif(sys.platform != "linux", reason="ranks need Linux"),
]
SHORT = {"steps": 96, "eval_episodes": 0, "compile": False, "adam_eps": 1e-3}


@pytest.mark.usefixtures("warm_ranks")
@pytest.mark.parametrize(
    ("algorithm", "env", "settings"),
    [
        ("ppo", Drift, {"batch_size": 15, "clip_end": 0.01, "decay_steps": 96, "max_kl": 1}),
        ("a2c", "CartPole-v1", {"num_envs": 3, "rollout_steps": 3}),
        ("mappo", TeamCue, {"batch_size": 7, "steps": 32}),
    ],
)
def test_two_ranks_make_the_updates_of_one(algorithm, env, settings):
    def short(out, **more):
        return train(algorithm, env, out=out, normalize_observations=True, **SHORT | more)

    assert_ranks_learn_as_one(short, **settings)


@pytest.mark.parametrize(
    ("algorithm", "settings", "fix"),
    [("a3c", {}, "Use a2c"), ("ppo", {"recurrent": True}, "Drop recurrent")],
)
def test_what_ranks_cannot_split_is_refused(algorithm, settings, fix):
    with pytest.raises(pa.UserError, match=fix):
        train(algorithm, Drift, device="cpu:2", **settings)
