"""Local actors: what they collect, how they fail, and that they leave nothing behind."""

import contextlib
import json
import os
import signal
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
from actor_tasks import Corridor
from cluster_project.own_model import Branching
from conftest import COMPILED, QUICK, ROOT, flags, metrics, quick_train, same, start_python, succeed
from tasks import Walk

import parl_agents as pa
from parl_agents.experience import Chunk
from parl_agents.runs.folder import RunFolder

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("no_curve")]
CORRIDOR = f"{ROOT / 'tests' / 'actor_tasks.py'}:Corridor"
IDLE = {"learning_starts": 10**6, "eval_episodes": 0, "actor_steps": 7}


def state_of(run):
    return RunFolder(run).read_latest(["agent", "learner", "source"])


def columns_of(run):
    return state_of(run)["learner"]["replay"]["ring"]["columns"]


def started_processes():
    return [int(path.name[4:]) for path in Path().glob("pid-*")]


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def assert_all_gone():
    def is_gone(pid):
        try:
            return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    assert started_processes()
    eventually(lambda: all(map(is_gone, started_processes())))


def test_cartpole_is_solved_through_actors(capfd):
    summary = pa.train("dqn", "CartPole-v1", actors=2, synchronous=True, seed=1000).summary
    assert (summary["solved"], summary["actor_restarts"]) == (True, 0)
    assert "not repeatable" not in capfd.readouterr().err


def test_qmix_learns_through_actors(capfd):
    assert pa.train("qmix", "game/two_step", actors=2, steps=8000).summary["eval_return"] == 8
    assert "not repeatable" in capfd.readouterr().err


@pytest.mark.parametrize("actors", [1, 3])
def test_the_ratio_of_updates_holds_and_actors_load_no_paddle(actors):
    run = quick_train(Corridor, actors=actors, num_envs=2, synchronous=True)
    assert run.summary["updates"] == 2 * (run.summary["steps"] // 10 - 9)
    assert 0 < float(metrics(run.path)[-1]["policy_lag"]) <= actors * 8
    uses_paddle = [Path(f"pid-{pid}").read_text() for pid in started_processes()]
    assert uses_paddle == [str(COMPILED == "eager")] * actors
    assert_all_gone()


@pytest.mark.parametrize(
    ("algorithm", "settings"),
    [
        (
            "dqn",
            QUICK | {"env": "CartPole-v1", "num_envs": 2, "frame_stack": 2, "prioritized": True},
        ),
        ("dqn", QUICK | {"env": "Taxi-v4", "num_envs": 1, "recurrent": True, "noisy": True}),
        (
            "coma",
            {
                "num_envs": 2,
                "batch_size": 2,
                "normalize_observations": True,
                "recurrent": True,
                "steps": 600,
            },
        ),
    ],
)
def test_a_synchronous_run_repeats_and_resumes_exactly(algorithm, settings):
    settings = settings | {"actors": 2, "synchronous": True, "eval_episodes": 2, "hidden": 8}
    assert pa.train(algorithm, out="whole", **settings).summary["updates"] > 5
    pa.train(algorithm, out="parts", **settings | {"steps": 250})
    pa.train(resume="parts", steps=600)
    assert same(state_of("whole"), state_of("parts"))
    assert metrics("whole") == metrics("parts")


def test_an_asynchronous_run_resumes_with_fresh_seeds():
    quick_train("CartPole-v1", actors=2, num_envs=1, steps=200, out="run", **IDLE)
    assert pa.train(resume="run", steps=500).summary["steps"] >= 500
    columns = columns_of("run")
    starts = columns["obs"][columns["is_step"] & (columns["age"] == 0)]
    assert len(np.unique(starts, axis=0)) == len(starts) > 8


def test_each_actor_may_have_its_own_epsilon():
    settings = {"epsilon_start": 0.5, "epsilon_end": 0.5, "epsilon_spread": 50, "synchronous": True}
    run = quick_train(Corridor, actors=2, out="run", steps=2000, **settings | IDLE)
    columns = columns_of("run")
    is_odd = run.agent.predict(columns["obs"]) != columns["action"]
    shares = [is_odd[i::2][columns["is_step"][i::2]].mean() for i in (0, 1)]
    assert shares == [pytest.approx(0.25, abs=0.05), 0]


@pytest.mark.parametrize(
    ("trouble", "told"),
    [("raise", "ZeroDivisionError: the simulator broke"), ("die", "status"), ("hang", "no answer")],
)
def test_a_failed_actor_is_replaced_and_its_episode_is_neither_scored_nor_ended(
    trouble, told, capfd
):
    settings = {"env_kwargs": {"trouble": trouble}, "actor_timeout_seconds": 2, "synchronous": True}
    run = quick_train(Corridor, actors=2, out="run", steps=300, **settings | IDLE)
    assert run.summary["actor_restarts"] == 1
    assert told in capfd.readouterr().err
    assert {row["train_return"] for row in metrics("run")} - {""} == {"10"}
    columns = columns_of("run")
    assert (columns["obs"][columns["is_terminal"], 0] == 10).all()
    steps = np.flatnonzero(columns["is_step"])
    assert (columns["obs"][steps + 2] - columns["obs"][steps] == [1, 0]).all()
    assert len(np.unique(columns["obs"][steps, 1])) == 3
    assert_all_gone()


def test_the_others_go_on_while_one_actor_hangs():
    run = quick_train(Corridor, actors=2, env_kwargs={"trouble": "hang"}, steps=300, **IDLE)
    assert Path("happened").exists()
    assert run.summary["actor_restarts"] == 0
    assert_all_gone()


@pytest.mark.parametrize(
    ("trouble", "message"), [("raise", "(?s)4 times in a row.*--resume run"), ("nan", "reward nan")]
)
def test_an_actor_that_keeps_failing_ends_the_run_with_a_checkpoint(trouble, message):
    with pytest.raises(pa.UserError, match=message):
        quick_train(
            Corridor, actors=1, env_kwargs={"trouble": trouble, "always": True}, out="run", **IDLE
        )
    assert state_of("run")["learner"]["steps"] == (4 * 21 if trouble == "raise" else 0)
    assert_all_gone()


def test_an_actor_that_cannot_start_leaves_no_run():
    with pytest.raises(pa.UserError, match=r"(?s)Actor 0 cannot start.*no licence"):
        quick_train(Corridor, actors=1, env_kwargs={"trouble": "constructor"}, out="run")
    assert not Path("run").exists()
    assert_all_gone()


@pytest.mark.skipif(os.name == "nt", reason="Windows has no such signals")
@pytest.mark.parametrize(("number", "trouble"), [(signal.SIGINT, "hang"), (9, "freeze")])
def test_no_process_outlives_the_learner(number, trouble):
    settings = QUICK | IDLE | {"steps": 10**7, "env_kwargs": f"{{trouble: {trouble}}}", "hidden": 8}
    words = ["--env", CORRIDOR, "--actors", 2, "--out", "run", *flags(settings)]
    with start_python(ROOT / "train" / "dqn.py", *words) as learner:
        eventually(Path("happened").exists)
        learner.send_signal(number)
        assert learner.wait(60) == (130 if number == signal.SIGINT else -9)
        assert_all_gone()


# The game has a process group of its own, so only what also works on Windows can find it.
OWNER = """
import os, pathlib, subprocess, sys, time
from parl_agents.processes.child import Child

class Stuck:
    def __call__(self, freezes):
        if freezes:
            pathlib.Path("frozen").touch()
            sum(range(10**14))  # It never lets another thread run.
        sleep = [sys.executable, "-c", "import time; time.sleep(99)"]
        for pid in (os.getpid(), subprocess.Popen(sleep, start_new_session=True).pid):
            pathlib.Path(f"pid-{pid}").touch()

if __name__ == "__main__":
    child = Child("owner:Stuck")
    child.call(False, 60)
    if sys.argv[1] == "owner":
        child.submit(True)
        time.sleep(99)
    time.sleep(3)  # For the guard to see the game.
    child.process.kill()
    child.close()
"""


@pytest.mark.parametrize("killed", ["owner", "child"])
def test_what_a_killed_process_had_started_ends_without_process_groups(killed):
    Path("owner.py").write_text(OWNER)
    with start_python("owner.py", killed) as owner:
        if killed == "owner":
            eventually(Path("frozen").exists)
            owner.kill()
        owner.wait(60)
        assert_all_gone()


def test_actors_run_paddle_for_a_model_that_does_not_compile():
    settings = {"epsilon_start": 0, "epsilon_end": 0, "actors": 1, "out": "run"}
    run = quick_train(Walk, model=Branching, steps=100, **settings | IDLE)
    columns = {
        name: array[columns_of("run")["is_step"]] for name, array in columns_of("run").items()
    }
    assert (run.agent.predict(columns["obs"]) == columns["action"]).all()
    with pytest.raises(pa.UserError, match="Pass its class"):
        quick_train(Corridor, model=Branching(2, 2), actors=1)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_of_the_learner_does_not_keep_its_actors_alive():
    script = """if True:
        import os, time
        from parl_agents.processes.child import Child
        child = Child("collections:Counter")
        if fork := os.fork():
            print(child.process.pid, fork, flush=True)
        time.sleep(100)
    """
    with start_python("-c", script) as owner:
        actor, fork = (psutil.Process(int(pid)) for pid in owner.stdout.readline().split())
        owner.kill()
        owner.wait()
        deadline = time.monotonic() + 60
        with contextlib.suppress(psutil.NoSuchProcess):
            while actor.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.1)
        fork.kill()
    assert time.monotonic() < deadline


def test_code_from_a_script_without_a_guard_and_from_a_package_reaches_the_actors():
    Path("project/worlds").mkdir(parents=True)
    Path("project/worlds/rules.py").write_text("PAY = 3.0\n")
    Path("project/main.py").write_text(
        "import gymnasium, parl_agents as pa\n"
        "from worlds import rules\n"
        "print('once')\n"
        "class Paying(gymnasium.Env):\n"
        "    observation_space = action_space = gymnasium.spaces.Discrete(2)\n"
        "    def reset(self, seed=None, options=None): return 0, {}\n"
        "    def step(self, action): return 0, rules.PAY, True, False, {}\n"
        "gymnasium.register('Paying-v0', Paying)\n"
        "pa.train('dqn', 'Paying-v0', actors=1, steps=20, out='run', eval_episodes=0)\n"
    )
    assert succeed("project/main.py").stdout == "once\n"
    assert metrics("run")[-1]["train_return"] == "3"


def test_an_object_is_copied_to_each_actor_or_refused_with_the_fix():
    env = gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda _: 0.0)
    assert metrics(quick_train(env, actors=1, steps=100).path)[-1]["train_return"] == "0"
    env.lock = threading.Lock()
    with pytest.raises(pa.UserError, match=r"Your environment cannot be sent.*FILE\.py:Class"):
        quick_train(env, actors=1)


def test_a_run_never_connects_to_the_cluster_that_it_names():
    quick_train(Corridor, actors=1, steps=50, out="run", **IDLE)
    config = Path("run/config.yaml")
    assert "cluster: null" in config.read_text()
    config.write_text(config.read_text().replace("cluster: null", "cluster: 127.0.0.1:1"))
    assert pa.train(resume="run", env=Corridor, steps=100).config.cluster is None
    assert json.loads(Path("run/summary.json").read_bytes())["steps"] >= 100


@pytest.mark.parametrize("seed", range(5))
def test_streams_that_arrive_unevenly_keep_their_own_order(seed):
    rng, replay, counts = (
        np.random.default_rng(seed),
        pa.ReplayBuffer(120, streams=6, n_step=2),
        [0] * 3,
    )
    for actor in rng.choice(3, 40, p=[0.7, 0.25, 0.05]):
        ages = counts[actor] + np.arange(rng.integers(1, 30))[:, None] + np.zeros(2, int)
        counts[actor] += len(ages)
        obs = (ages + 1000 * (2 * actor + np.arange(2)))[..., None].astype(np.float32)
        zeros = np.zeros_like(ages)
        chunk = Chunk({"obs": obs}, zeros, zeros + 1, zeros > 0, {"obs": obs + 1}, ages)
        chunk.first_stream = 2 * actor
        replay.add(chunk)
        batch = replay.sample(50, gamma=1.0).batch
        assert ((batch["next_obs"] - batch["obs"])[:, 0] == batch["reward"]).all()
