"""Several seeds at once: their runs, a seed that fails, Ctrl-C, and going on."""

import shlex
import signal
import sys
import time
from pathlib import Path

import gymnasium
import psutil
import pytest
from conftest import QUICK, flags, metrics, quick_train, start_python

import parl_agents as pa
from parl_agents.errors import UserError
from parl_agents.runs.folder import RunFolder
from parl_agents.training.seed_list import parse_seeds

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("no_curve")]


@pytest.mark.parametrize(
    ("typed", "seeds"),
    [("0,1,2", [0, 1, 2]), ("7, 2-4", [7, 2, 3, 4]), ("1，2", [1, 2]), (range(2), [0, 1])],
)
def test_lists_and_ranges(typed, seeds):
    assert parse_seeds(typed, may_be_one=False) == seeds


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"seeds": "5"}, "a count or one seed"),
        ({"seeds": "4-1"}, "Cannot read"),
        ({"seeds": [0.5]}, "Cannot read"),
        ({"seeds": "0-2,2"}, "named twice"),
        ({"seeds": "0-99999999999"}, "from 1 to 1,000"),
        ({"seeds": [0, -1]}, "seed"),
        ({"seed": 3}, "Drop one"),
        ({"at_once": 0}, "at_once"),
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"resume": "."}, "holds no seeds"),
        ({"env": "Nope-v1"}, "Unknown environment"),  # Only a seed's own process finds this.
    ],
)
def test_a_mistake_is_refused_once_and_leaves_no_run(given, message, capfd):
    with pytest.raises(UserError, match=message):
        pa.train_seeds("dqn", **{"seeds": "0-2"} | given)
    assert not capfd.readouterr().err
    assert not list(Path().glob("runs/*"))


def test_a_failed_seed_loses_no_other_and_can_be_resumed(capsys):
    class Fragile(gymnasium.Wrapper):  # No import finds it, as with a notebook's.
        def __init__(self):
            super().__init__(gymnasium.make("CartPole-v1"))
            self.is_first = not Path("all").exists()

        def step(self, action):
            if self.is_first and Path("all/seed-4/config.yaml").exists():
                raise RuntimeError("the simulator broke")
            return super().step(action)

    settings = QUICK | {"quiet": False}
    with pytest.raises(UserError, match=r"1 of 2 seeds failed.\nseed 4: RuntimeError") as caught:
        pa.train_seeds("dqn", Fragile, seeds=[4, 5], at_once=1, out="all", **settings)
    assert "--resume all --seeds 4,5" in str(caught.value)
    assert "eval_return (median)" in capsys.readouterr().out
    with pytest.raises(UserError, match="already holds seeds"):
        pa.train_seeds("dqn", Fragile, seeds=[6, 7], out="all")
    with pytest.raises(UserError, match=r"--resume all --seeds 4,5 --env FILE\.py:Fragile"):
        pa.train_seeds(seeds=[4, 5], resume="all")

    runs = pa.train_seeds(env=Fragile, seeds="4,6", resume="all", quiet=True)
    assert not capsys.readouterr().out
    assert list(runs.summaries) == [4, 6]
    for seed in (4, 5, 6):  # Resumed, untouched, and added.
        assert metrics(f"all/seed-{seed}") == metrics(quick_train(Fragile, seed=seed).path)
    assert [len(row.runs) for row in pa.plot(runs).rows] == [3]


def test_an_id_that_the_script_has_registered_reaches_the_seeds(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Mine-v0", "tasks:Guess")
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert pa.train_seeds("dqn", "Mine", seeds=[0], steps=10, quiet=True).summaries


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_ctrl_c_saves_every_running_seed_and_leaves_no_process():
    settings = QUICK | {"steps": 10**8, "hidden": 16}
    code = (
        "import sys; from parl_agents import cli; from parl_agents.training import seeds; "
        "seeds.usable_cores = lambda: 2; sys.exit(cli.main())"
    )
    process = start_python(
        "-c", code, "train", "dqn", "--seeds", "0-2", "--out", "all", *flags(settings)
    )
    try:
        while len(list(Path("all").glob("seed-*/checkpoints/best.safetensors"))) < 2:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.1)
        descendants = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=100)[1]
    finally:
        process.kill()
    assert process.returncode == 130
    assert errors.count("To go on") == 1
    assert shlex.split(errors.splitlines()[-1])[3:] == ["--resume", "all", "--seeds", "0,1,2"]
    assert not [one for one in descendants if one.is_running()]
    assert sorted(path.name for path in Path("all").iterdir()) == ["seed-0", "seed-1"]
    for folder in map(RunFolder, Path("all").iterdir()):
        saved = folder.read_latest()["learner"]["steps"]
        assert saved == int(metrics(folder.path)[-1]["steps"]) >= QUICK["eval_every_steps"]
