"""What holds whichever algorithm is named. Teams play the same tasks, as a pair."""

import math
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import paddle
import policy_tasks
import pytest
import team_tasks
from actor_tasks import Corridor
from conftest import metrics, needs_compiler, quick_train, same
from gymnasium import spaces
from tasks import Guess, PaysOne, Task, Walk, guess_from

import parl_agents as pa
from parl_agents.replay.episodes import pack
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.state_file import write_state
from parl_agents.settings.algorithms import SCHEMAS

pytestmark = pytest.mark.usefixtures("no_curve")
TEAMS = [name for name, schema in SCHEMAS.items() if schema.FAMILY == "teams"]
A3C = pytest.param("a3c", marks=pytest.mark.system)
EVERY = pytest.mark.parametrize("algorithm", [A3C if name == "a3c" else name for name in SCHEMAS])


def paired(task):
    """Both agents see the task, and the first one's action is executed."""

    class Pair(gymnasium.Env):
        def __init__(self, **options):
            self.task = task(**options)
            self.observation_space = spaces.Tuple([self.task.observation_space] * 2)
            self.action_space = spaces.Tuple([self.task.action_space] * 2)

        def reset(self, seed=None, options=None):
            obs, info = self.task.reset(seed=seed)
            return (obs, obs), {name: (value, value) for name, value in info.items()}

        def step(self, actions):
            assert self.action_space.contains(actions)
            obs, *outcome, info = self.task.step(actions[0])
            return (obs, obs), *outcome, {name: (value, value) for name, value in info.items()}

    return Pair


def suited(algorithm, task):
    return paired(task) if algorithm in TEAMS else task


def train(algorithm, env, **settings):
    settings = {"steps": 200, "eval_episodes": 2, "log_every_steps": 50} | settings
    if algorithm in policy_tasks.PINNED:
        return policy_tasks.train(algorithm, env, **settings)
    if algorithm in TEAMS:
        return team_tasks.quick(algorithm, env=env, **settings)
    return quick_train(env, **settings)


def strict_task():
    class Strict(Task):  # Local, so that A3C's workers get it without this module.
        """Offset spaces, two lengths, at times one legal action, and none once it is over."""

        observation_space = spaces.Discrete(19, start=2)
        action_space = spaces.Discrete(3, start=-1)

        def begin(self):
            self.time_limit, self.over = self.np_random.choice([3, 5]), False
            return 2

        def info(self):
            self.legal = self.np_random.choice([[1, 0, 0], [0, 1, 1], [1, 1, 0]]) * (not self.over)
            return {"action_mask": self.legal}

        def act(self, action):
            assert self.legal[action + 1], "an illegal action arrived"
            ended = self.np_random.random() < 0.1
            self.over = ended or self.t == self.time_limit
            return self.np_random.choice([2, 20]), float(action), ended

    return Strict


@EVERY
def test_offsets_and_masks_hold_even_if_the_only_legal_action_scores_far_too_low(algorithm):
    env = suited(algorithm, strict_task())
    train(algorithm, env, out="run", steps=1, eval_episodes=0)
    folder = RunFolder("run")
    state = folder.read_latest()
    weights = state["agent"]["layers"]["model"]
    weights["head.bias" if "head.bias" in weights else "actor.1.bias"][0] = -1e4
    write_state(folder.checkpoints()[0], state)

    run = pa.train(resume="run", env=env, steps=150, eval_episodes=4)
    assert run.summary["updates"] > 2
    assert not run.summary.get("actor_restarts")
    assert all(math.isfinite(float(cell or 0)) for row in metrics("run") for cell in row.values())
    assert all(np.isfinite(weight).all() for weight in run.agent.get_weights().values())


@pytest.mark.parametrize("double", [True, False])
@pytest.mark.parametrize("algorithm", ["vdn", "qmix", "qtran"])
def test_a_teams_loss_ignores_an_illegal_actions_value(algorithm, double):
    class NeverLast(PaysOne):
        action_space = spaces.Discrete(3)

        def info(self):
            return {"action_mask": [1, 1, 0]}

    def loss():
        return agent.alg.loss(agent.alg.prepare(columns))[0].item()

    env = paired(NeverLast)
    agent = train(algorithm, env, steps=1, eval_episodes=0, double=double, compile=False).agent
    episodes = pa.rollout(agent, pa.make_teams(env, 2, seed=0), [0, 1])
    columns = {k: paddle.to_tensor(v) for k, v in pack([one.slots for one in episodes]).items()}
    before = loss()
    for network in (agent.alg.model, agent.alg.target_model):
        network.head.bias.set_value(network.head.bias.numpy() + np.float32([0, 0, 1000]))
    assert loss() == before


@pytest.mark.parametrize("algorithm", ["dqn", "ppo", "qmix", "coma", "mappo"])
def test_the_old_interface_gives_the_same_run(algorithm):
    class Old:
        def __init__(self):
            self.new, self.next_seed = env(), None
            self.observation_space = self.new.observation_space
            self.action_space = self.new.action_space

        def seed(self, seed):
            self.next_seed = seed

        def reset(self):
            return self.new.reset(seed=self.next_seed)[0]

        def step(self, action):
            obs, reward, ended, cut, _ = self.new.step(action)
            return obs, reward, ended or cut, {"TimeLimit.truncated": cut and not ended}

    env = suited(algorithm, Walk)
    new, old = (train(algorithm, one, compile=False).agent for one in (env, Old))
    assert same(new.state_dict(), old.state_dict())


@pytest.mark.parametrize(
    ("algorithm", "column", "agents", "settings"),
    [
        ("iql", "q_taken_mean", 2, {"target_sync_episodes": 8}),
        ("qmix", "q_taken_mean", 2, {"target_sync_episodes": 8}),
        ("qtran", "td_chosen_qs", 1, {"target_sync_episodes": 8}),
        ("coma", "q_taken_mean", 1, {"target_sync_updates": 5, "critic_lr": 0.01}),
        ("ippo", "value", 1, {}),
        ("ppo", "value", 1, {}),
    ],
)
def test_a_time_limit_bootstraps(algorithm, column, agents, settings):
    settings = settings | {"gamma": 0.5, "lr": 0.02, "lr_end": 2e-3, "lr_decay_steps": 1200}
    run = train(algorithm, suited(algorithm, PaysOne), steps=1200, recurrent=False, **settings)
    # Ending at the cut would give about 1.6.
    assert agents * float(metrics(run.path)[-1][column]) == pytest.approx(2, abs=0.15)


@pytest.mark.parametrize("algorithm", ["vdn", "coma", "ippo"])
def test_a_run_repeats_resumes_and_restores_into_a_rebuilt_agent(algorithm):
    env = suited(algorithm, Walk)
    settings = {"normalize_observations": True, "lr_end": 1e-4, "lr_decay_steps": 300}
    whole = train(algorithm, env, out="whole", steps=300, **settings)
    stopped = train(algorithm, env, out="parts", steps=120, **settings)
    resumed = pa.train(resume="parts", env=env, steps=300)
    assert not same(stopped.agent.get_weights(), whole.agent.get_weights())
    assert same(resumed.agent.state_dict(), whole.agent.state_dict())
    assert metrics("parts") == metrics("whole")
    whole.agent.save("agent")
    stopped.agent.restore("agent")
    assert same(stopped.agent.state_dict(), whole.agent.state_dict())


@pytest.mark.system
def test_a3c_resumes_its_counters_and_schedules_and_says_that_it_does_not_repeat(capfd):
    settings = {"normalize_rewards": True, "lr_end": 1e-4, "lr_decay_steps": 400, "quiet": False}
    stopped = train("a3c", Walk, out="run", **settings)
    assert "not repeatable" in capfd.readouterr().err
    assert same(pa.load("run").state_dict(), stopped.agent.state_dict())
    run = pa.train(resume="run", env=Walk, steps=400)
    assert run.summary["updates"] + run.summary["dropped_gradients"] == run.summary["steps"] / 16
    assert run.agent.alg.lr == pytest.approx(1e-4)


@needs_compiler
@pytest.mark.parametrize("algorithm", ["a2c", A3C, "vdn", "coma", "ippo"])
def test_the_best_checkpoint_exports_with_its_statistics(algorithm):
    observations = np.float32([[1000.0], [1000.1]])
    env = suited(algorithm, guess_from(spaces.Box(0, 2000, (1,)), *observations))
    settings, inputs = {"steps": 600, "eval_every_steps": 600, "lr": 0.01}, {"obs": observations}
    if algorithm in TEAMS:
        settings |= {"recurrent": False, "obs_last_action": False}
        inputs |= {"mask": np.ones((2, 2), bool), "agent_id": np.zeros(2, np.int64)}
    train(algorithm, env, out="run", normalize_observations=True, **settings)
    agent = pa.load("run", "best")
    before = agent.state_dict()
    assert pa.evaluate(agent, env, episodes=20).mean_return == 1
    assert same(agent.state_dict(), before)
    pa.export("run", "policy.onnx", checkpoint="best")
    assert onnxruntime.InferenceSession("policy.onnx").run(["action"], inputs)[0].tolist() == [0, 1]


@pytest.mark.parametrize("algorithm", ["ppo", "mappo"])
def test_init_refuses_weights_that_another_activation_would_misread(algorithm):
    env, settings = suited(algorithm, Guess), {"steps": 1, "eval_episodes": 0}
    train(algorithm, env, out="first", activation="relu", **settings)
    with pytest.raises(pa.UserError, match="need activation to be relu"):
        train(algorithm, env, init="first", activation="tanh", **settings)


def test_init_refuses_a_q_learners_weights_for_ippo():
    settings = {"steps": 1, "eval_episodes": 0, "recurrent": False, "obs_last_action": False}
    train("vdn", paired(Guess), out="first", **settings)
    for activation in ("tanh", "relu"):
        with pytest.raises(pa.UserError):
            train("ippo", paired(Guess), init="first", activation=activation, **settings)


@pytest.mark.system
@pytest.mark.parametrize(("algorithm", "trouble"), [("qmix", "raise"), ("mappo", "die")])
def test_a_teams_failed_actor_is_replaced_and_its_episode_is_not_scored(algorithm, trouble):
    settings = {"actors": 1, "num_envs": 2, "normalize_observations": True, "eval_episodes": 0}
    run = train(algorithm, paired(Corridor), env_kwargs={"trouble": trouble}, steps=80, **settings)
    assert run.summary["actor_restarts"] == 1
    assert {row["train_return"] for row in metrics(run.path)} - {""} == {"10"}


@pytest.mark.parametrize("algorithm", ["a2c", "qmix", "ippo"])
def test_intervals_fire_when_crossed(algorithm):
    settings = {"num_envs": 32, "checkpoint_every_steps": 100, "eval_every_steps": 100}
    run = train(algorithm, suited(algorithm, Guess), steps=256, **settings)
    assert [int(row["steps"]) for row in metrics(run.path) if row["eval_return"]] == [128, 224]
    assert [int(path.stem[5:]) for path in RunFolder(run.path).checkpoints()] == [256, 224]


@pytest.mark.parametrize("algorithm", SCHEMAS)
def test_mistakes_are_refused_before_anything_is_written(algorithm):
    foreign = "clip" if "buffer_size" in SCHEMAS[algorithm].__struct_fields__ else "buffer_size"
    for settings, message in [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({foreign: 1}, f"Unknown setting '{foreign}' for {algorithm}. It is only for"),
        ({"env_kwargs": {"lenght": 2}, "env": lambda length=1: None}, "lenght"),
        ({"env": lambda: gymnasium.make_vec("CartPole-v1", 2)}, "vector environment"),
    ]:
        with pytest.raises(pa.UserError, match=message):
            train(algorithm, **{"env": suited(algorithm, Guess)} | settings)
    assert not list(Path().iterdir())
