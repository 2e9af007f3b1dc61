"""A2C and PPO learn tiny tasks with known optima, in every kind of space."""

import numpy as np
import pytest
import tasks
from conftest import COMPILED, metrics, same
from gymnasium import spaces
from policy_tasks import Drift, Menu, MenuInObservation, aim_at, train
from tasks import ZERO, Cue, Guess, PaysOne, Walk
from test_learning import SPACES

import parl_agents as pa

pytestmark = pytest.mark.usefixtures("no_curve")


def column(run, name):
    return [float(row[name]) for row in metrics(run.path) if row[name]]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_it_learns_actions_that_start_below_zero(algorithm, compile):
    class Offset(Guess):
        action_space = spaces.Discrete(3, start=-1)

    run = train(algorithm, Offset, compile=compile)
    assert run.summary["backend"] == (COMPILED if compile else "eager")
    assert run.agent.predict([[-1], [1]]).tolist() == [-1, 0]
    assert run.agent.probabilities([[-1], [1]]).diagonal().min() > 0.8


@pytest.mark.parametrize("algorithm", ["a2c", "ppo"])
def test_a_recurrent_policy_remembers_a_cue(algorithm):
    settings = {"steps": 12_000, "num_envs": 8, "eval_episodes": 60} | {
        "a2c": {"rollout_steps": 8, "entropy_weight": 0.02},
        "ppo": {"rollout_steps": 16, "entropy_weight": 0.05, "batch_size": 64, "lr": 4e-3},
    }[algorithm]
    run = train(algorithm, Cue, recurrent=True, sequence_length=8, **settings)
    assert run.summary["eval_return"] == 1


@pytest.mark.slow
def test_stacked_frames_reach_back_to_a_cue():
    run = train("a2c", Cue, frame_stack=6, steps=6000, num_envs=8, rollout_steps=8)
    assert pa.evaluate(pa.load(run.path), Cue, episodes=40, seed=1).mean_return == 1


@pytest.mark.parametrize("env", [Walk, Drift])
def test_learning_reproduces_the_probabilities_that_acting_saw(env):
    settings = {"recurrent": True, "sequence_length": 3, "normalize_observations": True}
    run = train("ppo", env, epochs=1, batch_size=64, frame_stack=2, **settings)
    assert max(column(run, "approx_kl")) < 1e-7


@pytest.mark.parametrize(
    ("ends", "value", "settings"),
    [(True, 1, {}), (False, 10, {}), (False, 10, {"normalize_rewards": True, "num_envs": 3})],
)
def test_a_true_end_never_bootstraps_and_a_time_limit_always_does(ends, value, settings):
    settled = {"steps": 4000, "lr": 0.03, "lr_end": 1e-3, "lr_decay_steps": 4000}
    run = train("a2c", PaysOne, env_kwargs={"ends": ends}, **settled | settings)
    assert run.agent.value(ZERO) == pytest.approx(value, rel=0.04)
    assert column(run, "value")[-1] == pytest.approx(value, rel=0.04)


@pytest.mark.parametrize("task", ["Tempting", "TemptingByMethod", "TemptingInObservation"])
def test_masks_govern_acting(task):
    env = getattr(tasks, task)
    run, (obs, _) = train("ppo", env), env().reset()
    assert run.summary["eval_return"] == 10
    assert run.agent.probabilities(obs, mask=[1, 1, 0])[2] == 0
    with pytest.raises(pa.UserError, match="allows no action"):
        run.agent.sample(obs, mask=[0, 0, 0])


@pytest.mark.parametrize(("env", "frames"), [(Menu, 1), (MenuInObservation, 2)])
def test_each_of_several_choices_has_a_mask(env, frames):
    run = train("ppo", env, steps=1280, frame_stack=frames, entropy_weight=0.05)
    assert run.summary["eval_return"] == 4
    obs, info = pa.make_env(env, frame_stack=frames).reset(seed=0)
    assert run.agent.predict(obs, info.get("action_mask")).sum() == 4


ODD_BOUNDS = np.array([[0.1, -700.3]]), np.array([[0.3, -0.7]])
ACTIONS = {
    "multi-discrete": (spaces.MultiDiscrete([[3], [2]], start=[[-1], [4]]), [[1], [4]], [[0], [5]]),
    "multi-binary": (spaces.MultiBinary(2), [0, 1], [1, 0]),
    "whole box": (spaces.Box(-2, 1, (2,), np.int8), [-2, 1], [0, -1]),
    "whole scalar": (spaces.Box(3, 5, (), np.uint8), 3, 4),
    "scalar": (spaces.Box(2, 6, ()), 3, 5),
    "float64 on its bounds": (spaces.Box(*ODD_BOUNDS, dtype=np.float64), *ODD_BOUNDS),
    "float16": (spaces.Box(-0.3, 0.7, (1,), np.float16), [-0.3], [0.5]),
    "open": (spaces.Box(np.float32([-np.inf, 4]), np.float32([np.inf] * 2)), [-1, 4], [1, 5]),
}


@pytest.mark.parametrize("name", ACTIONS)
def test_every_kind_of_action_is_learned_and_stays_in_its_space(name):
    space = ACTIONS[name][0]
    settings = {"steps": 1920, "lr_end": 1e-3, "lr_decay_steps": 1920, "batch_size": 32}
    settings |= {"initial_std": 0.3} if space.dtype.kind == "f" else {}
    run = train("ppo", aim_at(*ACTIONS[name]), **settings)
    assert (run.summary["backend"], run.summary["eval_return"] > -0.15) == (COMPILED, True)
    assert space.contains(run.agent.predict([1]))
    assert run.agent.sample([[1], [-1], [1]]).shape == (3, *space.shape)


@pytest.mark.parametrize(
    ("space", "message"),
    [
        (spaces.Dict(a=spaces.Discrete(2)), "not supported"),
        (spaces.Box(0, 2**31 - 1, (1,), np.int32), "Box of floats"),
        (spaces.Box(0.1, 0.1, (1,), np.float64), "Widen"),
    ],
)
def test_actions_that_cannot_be_made_are_refused(space, message):
    with pytest.raises(pa.UserError, match=message):
        train("ppo", aim_at(space, 0, 1))


@pytest.mark.parametrize("name", SPACES)
def test_every_kind_of_observation_is_learned(name):
    env, frames = tasks.guess_from(*SPACES[name]), 1 + list(SPACES).index(name) % 2
    run = train("a2c", env, frame_stack=frames, normalize_observations=True, lr=3e-3, steps=960)
    assert (run.summary["eval_return"], run.summary["backend"]) == (1, COMPILED)


def test_normalisation_travels_with_the_policy_and_stays_frozen():
    env = tasks.guess_from(spaces.Box(0, 2000, (1,)), *np.float32([[1000.0], [1000.1]]))
    run = train("ppo", env, normalize_observations=True, eval_every_steps=320)
    for agent in (pa.load(run.path), pa.load(run.path, "best")):
        before = agent.get_weights()
        assert pa.evaluate(agent, env, episodes=20).mean_return == 1
        assert same(agent.get_weights(), before)


def test_the_kl_limit_ends_a_rollouts_updates():
    def updates(max_kl):
        return train("ppo", Guess, steps=96, epochs=5, max_kl=max_kl).summary["updates"]

    assert updates(100) == 3 * 5 * 2
    assert updates(1e-7) == 3 * 2  # A rollout's first batch finds the policy unmoved.


def test_schedules_reach_the_compiled_loss():
    ends = {"lr_end": 0.002, "lr_decay_steps": 1280, "decay_steps": 320}
    run = train("ppo", Walk, clip=100, clip_end=0, entropy_weight_end=0.5, **ends)
    algorithm = run.agent.alg
    assert (algorithm.lr, algorithm.clip, algorithm.entropy_weight) == pytest.approx((6e-3, 0, 0.5))
    assert column(run, "clip_fraction")[::3] == [0, 1]
    assert run.summary["backend"] == COMPILED


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("a2c", {"clip": 0.1}, "clip"),
        ("ppo", {"initial_std": 0.37}, "discrete actions"),
        ("ppo", {"sequence_length": 3}, "recurrent"),
        ("ppo", {"decay_steps": 77}, "decay_steps does nothing"),
        ("a3c", {"actors": 0}, "actors"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(algorithm, settings, message):
    with pytest.raises(pa.UserError, match=message):
        train(algorithm, Guess, **settings)
