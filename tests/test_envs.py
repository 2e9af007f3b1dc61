"""Users' environments, old and new, right and wrong."""

import functools
import random
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import TASKS, quick_train, succeed
from gymnasium import spaces
from tasks import ZERO, Guess, PaysOne, Task, Walk

import parl_agents as pa
from parl_agents.envs import EnvGroup, EnvMaker
from parl_agents.runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("no_curve")


class Old:
    """The interface before gym 0.22, with an observation of length 2."""

    observation_space, action_space = spaces.Box(0, 9, (2,)), spaces.Discrete(2)

    def seed(self, seed):
        self.start = seed % 7

    def reset(self):
        self.t = 0
        return (self.start, 0)

    def step(self, action):
        self.t += 1
        return (
            (self.start, self.t),
            1,
            action == 1 or self.t == 2,
            {"TimeLimit.truncated": action == 0},
        )


def test_the_old_interface_is_adapted():
    env = pa.make_env(Old)
    assert env.reset(seed=3) == ((3, 0), {})
    assert [env.step(action)[2:4] for action in (0, 0, 1)] == [
        (False, False),
        (False, True),
        (True, False),
    ]


def test_an_old_pair_of_observation_and_dict_is_not_taken_for_obs_and_info():
    class Paired(Old):
        observation_space = spaces.Tuple([spaces.Discrete(2), spaces.Dict(a=spaces.Discrete(2))])

        def reset(self):
            return 1, {"a": 0}

    assert pa.make_env(Paired).reset() == ((1, {"a": 0}), {})


def test_the_four_value_view():
    env = pa.FourValueEnv(PaysOne)
    assert env.reset() is ZERO
    assert [env.step(0)[2:] for _ in range(5)][3:] == [
        (False, {"TimeLimit.truncated": False}),
        (True, {"TimeLimit.truncated": True}),
    ]
    env = pa.FourValueEnv("CartPole-v1")
    env.seed(5)
    assert (env.reset() == gymnasium.make("CartPole-v1").reset(seed=5)[0]).all()


REAL_GYM = """
import gym, pickle, numpy as np, parl_agents as pa
from conftest import QUICK
from parl_agents.envs.registered import registration_of

class Own(gym.Env):
    observation_space = gym.spaces.Dict({"a": gym.spaces.Tuple([gym.spaces.MultiBinary(2)]),
                                         "b": gym.spaces.MultiDiscrete([2, 3])})
    action_space = gym.spaces.Discrete(2)
    def reset(self, **_):
        obs = {"a": ([0, 1],), "b": [1, 2]}
        return obs if gym.__version__ < "0.26" else (obs, {})
    def step(self, action):
        flags = [False] * (1 if gym.__version__ < "0.26" else 2)
        return {"a": ([0, 1],), "b": [1, 2]}, 1.0, *flags, {}

gym.register("Own-v0", entry_point=Own, max_episode_steps=5)
agent = pa.train("dqn", "Own-v0", **QUICK | {"gamma": 0.5, "lr": 0.01}).agent
value = agent.q_values({"a": ([0, 1],), "b": [1, 2]}).max()
longer, by_hand = pa.make_env("Own-v0", max_episode_steps=8), gym.make("Own-v0")
longer.reset()
assert [longer.step(0)[3] for _ in range(8)] == [False] * 7 + [True]
by_hand._max_episode_steps = 9
assert pa.make_env(by_hand).max_episode_steps == 9
register = pickle.dumps(registration_of("Own-v0"))
del getattr(gym.envs.registry, "env_specs", gym.envs.registry)["Own-v0"]
pickle.loads(register)()
assert pa.make_env("Own-v0").max_episode_steps == 5
runs = [pa.train("dqn", gym.make("CartPole-v1"), **QUICK | {"steps": 200}) for _ in range(2)]
print(gym.__version__, round(value, 1), runs[0].summary["target_return"],
      runs[0].summary["eval_return"] == runs[1].summary["eval_return"])
"""


@pytest.mark.parametrize("version", ["0.23.1", "0.26.2"])
def test_the_real_gym_package(version):
    paths = [TASKS.parent, TASKS.parents[1]]
    if version < "0.26":
        paths.append(Path(sys.prefix, "old-gym"))
        if not paths[-1].exists():
            pytest.skip("`make test` installs the old gym release")
    script = f"import sys; sys.path[:0] = {list(map(str, paths))}\n{REAL_GYM}"
    # A value of 2 shows that the time limit bootstraps.
    assert succeed("-c", script).stdout.split() == [version, "2.0", "475.0", "True"]


@pytest.mark.parametrize(
    "form",
    [
        Guess,
        Guess(),
        functools.partial(Guess),
        f"{TASKS}:Guess",
        "tasks:Guess",
        "registers:Guessing-v0",
    ],
)
def test_each_way_to_name_an_environment(form):
    Path("registers.py").write_text(
        "import gymnasium\ngymnasium.register('Guessing-v0', 'tasks:Guess')\n"
    )
    assert quick_train(form, lr=0.01, steps=300).summary["eval_return"] == 1


def test_no_transition_joins_two_episodes_and_no_last_observation_is_lost():
    lengths = iter([3, 5, 3])

    class Counting(Task):
        observation_space = spaces.Box(0, 9, (1,))

        def __init__(self):
            self.time_limit, self.buffer = next(lengths), np.zeros(1, np.float32)

        def begin(self):
            self.buffer[0] = 0
            return self.buffer

        def act(self, action):
            self.buffer[0] = self.t  # The same array each time.
            return self.buffer, 0.0, False

    run = quick_train(Counting, num_envs=2, steps=30, eval_episodes=0)
    stored = RunFolder(run.path).read_latest()["learner"]["replay"]["ring"]["columns"]["obs"]
    assert stored[0::2, 0].tolist() == [0, 1, 2, 3] * 5
    assert stored[1::2, 0].tolist()[:18] == [0, 1, 2, 3, 4, 5] * 3


def returning(result=None, first=(ZERO, {}), **attributes):
    methods = {"step": lambda self, action: result, "reset": lambda self, seed=None: first}
    return type("Faulty", (Task,), methods | attributes)


MASKED = (ZERO, {"action_mask": [1, 1]})


@pytest.mark.parametrize(
    ("env", "message"),
    [
        (returning(first=(np.zeros(3), {})), r"reset\(\).*shape \(1,\).*shape \(3,\)"),
        (returning(first=None), r"reset\(\).*shape \(1,\).*None"),
        (returning((0.0, 0, False, False, {})), r"step\(\).*shape \(1,\).*shape \(\)"),
        (returning((["up"], 0, False, False, {})), r"numbers.*\['up'\]"),
        (returning(([None], 0, False, False, {})), "nan"),
        (returning((ZERO, 0, False)), r"\(obs, reward, terminated, truncated, info\).*but got"),
        (returning((ZERO, 0, False, False)), "info is a dict"),
        (returning((ZERO, None, False, False, {})), "one number as the reward.*None"),
        (returning((ZERO, np.ones(2), False, False, {})), "one number as the reward"),
        (returning((ZERO, 0, [False, False], False, {})), "one bool"),
        (returning((ZERO, 0, False, False, {"action_mask": [1, 1]})), r"from reset\(\)"),
        (returning((ZERO, 0, False, False, {"action_mask": [1]}), MASKED), r"shape \(2,\).*\[1\]"),
        (returning((ZERO, 0, False, False, {"action_mask": [0, 0]}), MASKED), "mask is empty"),
        (returning(first=(3, {}), observation_space=spaces.Discrete(3)), r"from 0 to 2.*\[3\]"),
        (returning(first=(0.5, {}), observation_space=spaces.Discrete(3)), "whole numbers"),
        (
            returning(first=([0.5], {}), observation_space=spaces.Box(0, 255, (1,), np.uint8)),
            "whole numbers",
        ),
        (
            returning(
                first=(np.array([300]), {}), observation_space=spaces.Box(0, 255, (1,), np.uint8)
            ),
            "whole numbers",
        ),
        (returning(first=({}, {}), observation_space=spaces.Dict(a=spaces.Discrete(3))), r"obs\.a"),
        (returning(observation_space=spaces.Text(3)), "not supported"),
        (returning(observation_space=(4,)), "Expected a space"),
        (returning(action_space=spaces.MultiDiscrete([2, 2])), "Discrete action space"),
        ("Pendulum-v1", "continuous"),
        ("CartPol-v1", "Did you mean.*CartPole"),
        ("nowhere.py:Env", "no file"),
        (f"{TASKS}:Wallk", "Did you mean 'Walk'"),
        ("no_such_module:Env-v0", "Cannot import"),
        (lambda: 3, "no observation_space"),
        (lambda size: 3, "env_kwargs"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), "num_envs"),
    ],
)
def test_a_faulty_environment_is_refused_before_anything_is_written(env, message):
    with pytest.raises(pa.UserError, match=f"(?s){message}"):
        quick_train(env)
    assert not list(Path().iterdir())


def test_one_object_cannot_be_many_copies():
    shared = Walk()
    for env in (shared, lambda: shared):
        with pytest.raises(pa.UserError, match="factory"):
            quick_train(env, num_envs=2)


@pytest.mark.parametrize(
    ("obs", "reward", "message"), [([np.nan], 0.0, r"nan in `obs`"), ([0], -np.inf, "reward -inf")]
)
def test_a_non_finite_value_stops_the_run_and_keeps_the_last_checkpoint(obs, reward, message):
    class Breaking(Task):
        time_limit, calls = 5, 0

        def act(self, action):
            self.calls += 1
            return (obs, reward, False) if self.calls > 330 else (ZERO, 0.0, False)

    with pytest.raises(pa.UserError, match=f"(?s)environment.*{message}.*step 32"):
        quick_train(Breaking, out="a", checkpoint_every_steps=100)
    agent = pa.load("a")
    assert agent.steps == 300
    assert np.isfinite(agent.q_values(ZERO)).all()


def test_evaluation_ends_even_if_the_environment_never_does(capsys):
    class Endless(Task):
        def act(self, action):
            return ZERO, 1.0, False

    assert quick_train(Endless, steps=50, eval_max_steps=30).summary["eval_return"] == 30
    assert "4 of 4 episodes were cut" in capsys.readouterr().err
    assert quick_train(Endless, steps=50, max_episode_steps=7).summary["eval_return"] == 7
    limited = gymnasium.wrappers.TimeLimit(Endless(), 40)
    assert quick_train(limited, steps=50, eval_max_steps=30).summary["eval_return"] == 40


def test_atari_is_preprocessed_and_stored_once_as_bytes():
    pytest.importorskip("ale_py")
    envs = EnvGroup(EnvMaker("ALE/Pong-v5", frame_stack=4), 1)
    assert envs.spaces.encoded_shapes == {"obs": (4, 84, 84)}
    run = pa.train(
        "dqn",
        "ALE/Pong-v5",
        steps=60,
        learning_starts=50,
        hidden=[8],
        buffer_size=100,
        eval_episodes=0,
        quiet=True,
    )
    frames = RunFolder(run.path).read_latest()["learner"]["replay"]["ring"]["columns"]["obs"]
    assert (frames.shape, frames.dtype, run.summary["updates"]) == ((61, 84, 84), np.uint8, 3)


@pytest.mark.parametrize(("kwargs", "frames"), [({}, 4), ({"frameskip": 2}, 2)])
def test_ataris_limit_counts_steps_and_not_frames(kwargs, frames):
    pytest.importorskip("ale_py")
    env = pa.make_env("ALE/Pong-v5", env_kwargs=kwargs, max_episode_steps=40)
    first = env.reset(seed=0)[1]["episode_frame_number"]
    steps = [env.step(0) for _ in range(40)]
    assert [step[3] for step in steps] == [False] * 39 + [True]
    assert steps[-1][4]["episode_frame_number"] - first == 40 * frames


def test_frames_are_stacked_from_checked_copies():
    class InPlace(Task):
        observation_space = spaces.Dict(x=spaces.Box(0, 9, (1,)), n=spaces.MultiDiscrete([5, 5]))

        def begin(self):
            self.obs = {"x": np.zeros(1), "n": [1, 2], "action_mask": [1, 0]}
            return self.obs

        def act(self, action):
            self.obs["x"] += 1
            return self.obs, 0.0, False

    envs, wrapped = (
        EnvGroup(EnvMaker(InPlace, frame_stack=3), 2),
        pa.make_env(InPlace, frame_stack=3),
    )
    assert (envs.spaces.masked, envs.spaces.encoded_shapes) == (True, {"features": (33,)})
    envs.reset(1, seed=0)
    wrapped.reset()
    for expected in ([0, 0, 1], [0, 1, 2], [1, 2, 3]):
        assert envs.step([0], [1]).obs["obs.x"].ravel().tolist() == expected
        assert wrapped.step(0)[0]["x"].ravel().tolist() == expected


@pytest.mark.parametrize("simulator", [object(), Old()])
def test_an_attribute_named_env_or_seed_does_not_stop_the_seeding(simulator):
    class Holder(Walk):
        def __init__(self):
            self.env, self.seed = simulator, 42

        def reset(self, seed, options):
            return super().reset(seed=seed)

    assert pa.make_env(Holder).reset(seed=1)[0][0] == Walk().reset(seed=1)[0][0]


def test_evaluation_repeats_and_leaves_the_global_generator_alone():
    class Lottery(Task):
        def act(self, action):
            return ZERO, random.random(), True

    agent, before = quick_train(Lottery, steps=10).agent, random.getstate()
    assert pa.evaluate(agent, Lottery, 3) == pa.evaluate(agent, Lottery, 3)
    assert random.getstate() == before
