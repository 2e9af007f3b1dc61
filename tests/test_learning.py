"""Tiny tasks with known optima are learned, and every switch does something."""

import numpy as np
import pytest
import tasks
from conftest import COMPILED, metrics, quick_train, same
from gymnasium import spaces
from tasks import ZERO, Cue, Guess, PaysOne, Walk

import parl_agents as pa

pytestmark = pytest.mark.usefixtures("no_curve")
SETTLED = {
    "steps": 3000,
    "lr": 0.02,
    "lr_end": 1e-4,
    "lr_decay_steps": 3000,
    "target_sync_steps": 20,
}


@pytest.mark.parametrize(
    "switches",
    [{"n_step": 1}, {"n_step": 3, "num_envs": 3}, {"preset": "rainbow"}, {"recurrent": True}],
    ids=str,
)
@pytest.mark.parametrize(("ends", "value"), [(True, 1), (False, 10)])
def test_a_true_end_never_bootstraps_and_a_time_limit_always_does(ends, value, switches):
    agent = quick_train(
        PaysOne, env_kwargs={"ends": ends}, gamma=0.9, epsilon_end=1, **SETTLED, **switches
    ).agent
    assert agent.q_values(ZERO) == pytest.approx([value, value], rel=0.03)


@pytest.mark.parametrize("task", ["Tempting", "TemptingByMethod", "TemptingInObservation"])
@pytest.mark.parametrize(
    "switches", [{}, {"double": False}, {"quantiles": 4}, {"recurrent": True}], ids=str
)
def test_masks_govern_acting_and_targets(task, switches):
    env = getattr(tasks, task)
    agent = quick_train(
        env, gamma=0.5, n_step=1, epsilon_end=0.5, **SETTLED | {"steps": 1000}, **switches
    ).agent
    obs, _ = env().reset()
    values = agent.q_values(obs)
    assert values[2] == pytest.approx(10, rel=0.1)
    assert values[0] < 2  # 1 / (1 - gamma). A target that ignored the mask would give about 4.
    assert agent.predict(obs, mask=[1, 1, 0]) != 2


def test_only_a_recurrent_network_remembers_a_cue():
    options = {
        "steps": 4000,
        "num_envs": 4,
        "lr": 0.01,
        "eval_episodes": 60,
        "eval_every_steps": 9999,
    }
    assert quick_train(Cue, **options).summary["eval_return"] < 0.75
    run = quick_train(
        Cue, recurrent=True, sequence_length=6, burn_in=2, prioritized=True, **options
    )
    assert run.summary["eval_return"] == 1


def test_stacked_frames_reach_back_to_a_cue():
    run = quick_train(Cue, frame_stack=6, steps=3000, lr=0.01, eval_episodes=40)
    assert run.summary["eval_return"] == 1
    assert pa.evaluate(pa.load(run.path), Cue, episodes=40, seed=1).mean_return == 1


def test_quantiles_learn_the_spread_of_returns():
    class Coin(tasks.Task):
        def act(self, action):
            return ZERO, 20.0 * (self.np_random.random() < 0.5), True

    import paddle

    agent = quick_train(Coin, quantiles=4, **SETTLED).agent
    quantiles = agent.alg.model(paddle.zeros([1, 1])).numpy()[0, agent.predict(ZERO)]
    assert quantiles[[0, -1]] == pytest.approx([0, 20], abs=1)


def test_noise_explores_in_place_of_epsilon():
    agent = quick_train(Guess, noisy=True, steps=50).agent
    assert agent.epsilon == 0
    assert {agent.sample(ZERO) for _ in range(300)} == {0, 1}
    assert len({agent.predict(ZERO) for _ in range(30)}) == 1


@pytest.mark.parametrize(("hold", "repeats"), [(1, 0.68), (10, 0.968)])
def test_epsilon_is_the_share_of_random_actions_however_long_they_are_held(hold, repeats):
    agent = quick_train(Guess, steps=10, epsilon_hold_steps=hold).agent
    agent.epsilon = 0.4
    observations = np.zeros((100, 1))
    unusual = np.array([agent.sample(observations) for _ in range(400)]) != agent.predict(ZERO)
    assert unusual.mean() == pytest.approx(0.2, abs=0.02)
    assert (unusual[1:] == unusual[:-1]).mean() == pytest.approx(repeats, abs=0.02)


def picture(shape, dtype, high):
    lit = np.zeros(shape, dtype)
    lit[tuple(slice(0, -(-side // 2)) for side in shape)] = high
    return spaces.Box(0, high, shape, dtype), np.zeros(shape, dtype), lit


SPACES = {
    "scalar": (spaces.Box(0, 1, ()), np.float32(0), np.float32(1)),
    "float64 matrix": picture((2, 3), np.float64, 1),
    "integers": picture((3,), np.int32, 2),
    "grey image": picture((12, 9), np.uint8, 255),
    "channels last": picture((8, 10, 3), np.uint8, 255),
    "channels first": picture((2, 8, 8), np.float32, 1),
    "offset discrete": (spaces.Discrete(19, start=2), 2, 20),
    "multi-discrete": (spaces.MultiDiscrete([3, 4], start=[-1, 1]), [-1, 4], [1, 4]),
    "multi-binary": (spaces.MultiBinary(3), np.int8([0, 1, 0]), np.int8([0, 1, 1])),
    "tuple": (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 1, (1,))]), (0, ZERO), (1, ZERO)),
    "nested with an image": (
        spaces.Dict(view=picture((6, 6, 1), bool, 1)[0], more=spaces.Dict(n=spaces.Discrete(3))),
        *({"view": view, "more": {"n": 1}} for view in picture((6, 6, 1), bool, 1)[1:]),
    ),
}


@pytest.mark.parametrize("frame_stack", [1, 2])
@pytest.mark.parametrize("name", SPACES)
def test_every_kind_of_observation_is_learned(name, frame_stack):
    env = tasks.guess_from(*SPACES[name])
    run = quick_train(env, lr=0.01, eval_episodes=12, frame_stack=frame_stack)
    assert (run.summary["eval_return"], run.summary["backend"]) == (1, COMPILED)
    if frame_stack == 1:
        agent, observations = pa.load(run.path), list(SPACES[name][1:])
        assert [agent.predict(obs) for obs in observations] == [0, 1]
        assert agent.predict(observations).tolist() == [0, 1]


def test_actions_that_start_below_zero():
    class Offset(Guess):
        action_space = spaces.Discrete(3, start=-1)

    agent = quick_train(Offset, lr=0.01).agent
    assert [agent.predict([-1]), agent.predict([1])] == [-1, 0]


def test_normalisation_learns_tiny_differences_and_travels_with_the_policy():
    observations = np.float32([[1000.0], [1000.1]])
    env = tasks.guess_from(spaces.Box(0, 2000, (1,)), *observations)
    assert quick_train(env, lr=0.01, eval_episodes=20).summary["eval_return"] < 1
    run = quick_train(env, lr=0.01, normalize_observations=True)
    for agent in (run.agent, pa.load(run.path), pa.load(run.path, "best")):
        before = agent.get_weights()
        assert pa.evaluate(agent, env, episodes=20).mean_return == 1
        assert same(agent.get_weights(), before)


def test_clipped_rewards_are_learned_and_true_ones_reported():
    class Rich(tasks.Task):
        def act(self, action):
            return ZERO, 50.0, True

    run = quick_train(Rich, clip_rewards=True, lr=0.01)
    assert run.agent.q_values(ZERO) == pytest.approx([1, 1], abs=0.05)
    assert run.summary["eval_return"] == 50


RECURRENT, PRIORITIZED = {"recurrent": True}, {"prioritized": True}


@pytest.mark.parametrize(
    ("base", "change"),
    [
        *(({}, change) for change in (
            {"double": False}, {"n_step": 1}, PRIORITIZED, {"td_loss": "squared"},
            {"max_grad_norm": 0.01}, {"target_tau": 0.1}, {"target_sync_episodes": 2},
            {"epsilon_schedule": "exponential"}, {"lr_end": 1e-5}, {"adam_eps": 0.1}, {"seed": 1},
        )),
        (PRIORITIZED, {"priority_alpha": 1}),
        (PRIORITIZED, {"priority_beta": 1}),
        (RECURRENT, {"burn_in": 0}),
        (RECURRENT, {"sequence_length": 5}),
    ],
    ids=str,
)  # fmt: skip
def test_a_setting_changes_what_is_learned(base, change):
    options = {"steps": 300, "lr": 0.02, "eval_episodes": 0, **base}
    first, second = (quick_train(Walk, **options | extra).agent for extra in ({}, change))
    assert not same(first.get_weights(), second.get_weights())


def test_the_rainbow_preset_turns_on_six_switches():
    run = quick_train(Walk, preset="rainbow", steps=200)
    config, weights = run.config, run.agent.get_weights()
    assert all([config.double, config.prioritized, config.n_step > 1])
    assert weights["state_value.sigma.bias"].shape == (config.quantiles,)
    assert run.summary["backend"] == COMPILED


def test_the_same_seed_gives_the_same_run():
    first, second = (quick_train(Walk, preset="rainbow", num_envs=2, seed=3) for _ in range(2))
    assert same(first.agent.state_dict(), second.agent.state_dict())
    assert metrics(first.path) == metrics(second.path)


@pytest.mark.parametrize("num_envs", [1, 8, 32])
def test_intervals_fire_when_crossed_whatever_the_number_of_environments(num_envs):
    run = quick_train(
        Walk,
        steps=640,
        num_envs=num_envs,
        train_every_steps=4,
        updates_per_train=1,
        target_sync_steps=7,
    )
    assert run.summary["updates"] == (640 - 100) // 4 + 1
    rows = metrics(run.path)
    assert [int(row["steps"]) // 100 for row in rows if not row["eval_return"] or num_envs == 1][
        :2
    ] == [1, 2]
    assert sum(bool(row["eval_return"]) for row in rows) == 2


def test_learning_reproduces_the_values_seen_while_acting():
    import paddle

    agent = quick_train(Cue, recurrent=True, steps=50).agent
    observations = np.random.default_rng(0).normal(size=(7, 2)).astype(np.float32)
    acted = []
    for obs in observations:
        acted.append(agent.q_values(obs))
        agent.predict(obs)
    unrolled, _ = agent.alg.model(paddle.to_tensor(observations[None]), state=paddle.zeros([1, 16]))
    np.testing.assert_allclose(unrolled.numpy()[0], acted, atol=1e-5)
    agent.reset()
    assert same(agent.q_values(observations[0]), acted[0])
