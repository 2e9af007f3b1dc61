"""Stopping in any way, and going on, gives the run that was never stopped."""

import json
import random
import shlex
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import (
    QUICK,
    ROOT,
    TASKS,
    flags,
    metrics,
    python,
    quick_train,
    same,
    start_python,
    succeed,
)
from paddle import create_parameter, nn, optimizer
from tasks import Cue, Guess, PaysOne, Tempting, Walk

import parl_agents as pa
from parl_agents.algorithms import DQN, Adam
from parl_agents.loading import read_policy
from parl_agents.models import Model
from parl_agents.runs import state_file
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.state_file import read_state

pytestmark = pytest.mark.usefixtures("no_curve")
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
SCRIPT = ROOT / "train" / "dqn.py"
STORED = ROOT / "tests" / "stored_runs"


def assert_same_run(first, second):
    states = [RunFolder(run).read_latest(["agent", "learner", "source"]) for run in (first, second)]
    assert same(*states)
    assert metrics(first) == metrics(second)
    assert same(*(read_policy(RunFolder(run), "best")["agent"] for run in (first, second)))


class Regularised(Model):
    def __init__(self, size, actions):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(size, 8), nn.BatchNorm1D(8), nn.Dropout(0.2), nn.Linear(8, actions)
        )

    def forward(self, obs):
        return self.layers(obs)


class WithPaddleAdam(DQN):
    def __init__(self, model):
        super().__init__(model)
        self.optimizer = optimizer.Adam(1e-3, parameters=model.parameters())
        self.calls = 0

    def loss(self, batch):
        self.calls += 1
        loss, outputs = super().loss(batch)
        return loss * (1 + self.calls % 3), outputs


class Annealed(DQN):
    def __init__(self, model):
        super().__init__(model)
        self.scale = create_parameter([1], "float32")
        self.optimizer = Adam([*model.parameters(), self.scale], 1e-2)

    def loss(self, batch):
        loss, outputs = super().loss(batch)
        return loss * (0.999**self.updates / 3) * self.scale.exp().sum(), outputs


class Lottery(Guess):
    def act(self, action):
        return self.show(0), random.random() + action * np.random.rand(), True  # noqa: NPY002


SWITCHES = {
    "annealed loss with a parameter": {"algorithm": Annealed},
    "global generators": {"env": Lottery},
    "plain": {"double": False, "dueling": False, "n_step": 1},
    "wrapped buffer": {"buffer_size": 120, "num_envs": 3, "n_step": 4},
    "prioritized": {"prioritized": True, "buffer_size": 200},
    "noisy": {"noisy": True},
    "quantiles": {"quantiles": 5},
    "rainbow": {"preset": "rainbow", "num_envs": 2},
    "recurrent": {"recurrent": True, "num_envs": 2, "env": Cue},
    "everything": {
        "preset": "rainbow",
        "recurrent": True,
        "frame_stack": 2,
        "normalize_observations": True,
    },
    "masks": {"env": Tempting},
    "schedules": {"lr_end": 1e-5, "lr_decay_steps": 500, "target_sync_episodes": 3},
    "held exploration": {"epsilon_hold_steps": 5, "num_envs": 2},
    "soft target": {"target_tau": 0.05},
    "eager": {"compile": False},
    "dropout and batch norm": {"model": Regularised},
    "own optimiser and counter": {"algorithm": WithPaddleAdam},
    "environment object": {"env": Walk()},
}


@pytest.mark.parametrize("name", SWITCHES)
def test_resume_is_exact(name):
    settings = {"env": Walk, **SWITCHES[name]}
    parts = {k: v for k, v in settings.items() if k in ("env", "model", "algorithm")}
    whole = quick_train(**settings, out="whole")
    quick_train(**settings, out="broken", steps=37)  # Mid-episode, and before any update.
    pa.train(**parts, resume="broken", steps=333)  # Between two rounds of updates.
    resumed = pa.train(**parts, resume="broken", steps=600)
    assert_same_run("whole", "broken")
    assert resumed.summary | {"seconds": 0} == whole.summary | {"seconds": 0}


def test_a_solved_run_stays_where_it_stopped_unless_told_otherwise():
    steps = quick_train(Guess, target_return=1, lr=0.01, stop_when_solved=True, out="a").summary[
        "steps"
    ]
    assert steps < 600
    assert pa.train(env=Guess, resume="a", steps=900).summary["steps"] == steps
    assert pa.train(env=Guess, resume="a", stop_when_solved=False).summary["steps"] == 900


LONG = {
    **QUICK,
    "env": f"{TASKS}:Walk",
    "steps": 12_000,
    "preset": "rainbow",
    "checkpoint_every_steps": 300,
}


def wait_for_rows(run, rows, process):
    path = Path(run, "metrics.csv")
    while not (path.exists() and len(path.read_bytes().splitlines()) > rows):
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@posix_only
def test_ctrl_c_sigterm_and_sigkill_all_resume_exactly_in_a_new_process():
    pa.train(**LONG, out="whole")
    command = [SCRIPT, *flags(LONG), "--out", "broken"]
    for rows, number, status in [
        (10, signal.SIGINT, 130),
        (30, signal.SIGTERM, 143),
        (50, signal.SIGKILL, -9),
    ]:
        process = start_python(*command)
        wait_for_rows("broken", rows, process)
        if number == signal.SIGINT:
            with pytest.raises(pa.UserError, match="Another process"):
                pa.train(env=Walk, resume="broken")
        process.send_signal(number)
        errors = process.communicate(timeout=60)[1]
        assert (process.returncode, "Traceback" in errors) == (status, False)
        if number != signal.SIGKILL:
            program, *words = shlex.split(errors.splitlines()[-1])
            assert program == "parl-agents"
            command = ["-m", "parl_agents", *words]
    succeed(*command)
    assert_same_run("whole", "broken")
    assert Path("broken/curve.png").read_bytes().startswith(b"\x89PNG")


@posix_only
def test_a_stop_during_a_progress_check_redoes_the_check():
    class Interrupting(Walk):
        copies = 0

        def __init__(self):
            Interrupting.copies += 1
            if Interrupting.copies == 2:  # The one made for evaluation.
                signal.raise_signal(signal.SIGINT)

    quick_train(Walk, out="whole")
    with pytest.raises(KeyboardInterrupt):
        quick_train(Interrupting, out="broken")
    assert json.loads(Path("broken/summary.json").read_bytes())["steps"] == 250
    pa.train(env=Walk, resume="broken")
    assert_same_run("whole", "broken")


@pytest.mark.parametrize("failing_write", [0, 3])
def test_a_full_disk_leaves_the_last_whole_checkpoint(failing_write, monkeypatch):
    quick_train(Walk, out="whole", checkpoint_every_steps=200)
    save, writes = state_file.safetensors.numpy.save_file, []

    def save_until_full(arrays, path, metadata):
        writes.append(path)
        if len(writes) > failing_write:
            path.write_bytes(b"half")
            raise OSError(28, "No space left on device")
        save(arrays, path, metadata)

    with monkeypatch.context() as patch:
        patch.setattr(state_file.safetensors.numpy, "save_file", save_until_full)
        with pytest.raises(pa.UserError, match=r"(?s)No space left.*--resume broken"):
            quick_train(Walk, out="broken", checkpoint_every_steps=200)
    pa.train(env=Walk, resume="broken")
    assert_same_run("whole", "broken")


DAMAGE = {
    "cut short": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "a bit in the data": lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
    "a digit in the header": lambda data: data.replace(b'steps\\": 400', b'steps\\": 401'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(damage, capsys):
    quick_train(Walk, out="whole")
    quick_train(Walk, out="broken", steps=400, checkpoint_every_steps=300)
    newest, _ = RunFolder("broken").checkpoints()
    newest.write_bytes(DAMAGE[damage](newest.read_bytes()))
    pa.train(env=Walk, resume="broken", steps=600)
    assert f"{newest.name} is damaged" in capsys.readouterr().err
    assert_same_run("whole", "broken")


def test_with_no_whole_checkpoint_nothing_is_touched():
    quick_train(Walk, out="a", steps=150)
    for path in RunFolder("a").checkpoints():
        path.write_bytes(b"junk")
    before = metrics("a")
    with pytest.raises(pa.UserError, match="No checkpoint of a is whole"):
        pa.train(env=Walk, resume="a")
    assert metrics("a") == before


def test_an_environment_that_does_not_repeat_starts_afresh_with_no_false_transition(capsys):
    class Drifting(Walk):
        """Shows [a number unique to the episode, the step]."""

        def begin(self):
            self.label = np.random.default_rng().random()
            return np.float32([self.label, 0])

        def act(self, action):
            return np.float32([self.label, self.t]), 0.0, False

    quick_train(Drifting, out="a", steps=110)
    pa.train(env=Drifting, resume="a", steps=200)
    assert "does not repeat itself" in capsys.readouterr().err
    slots = RunFolder("a").read_latest()["learner"]["replay"]["ring"]["columns"]
    steps = np.flatnonzero(slots["is_step"])
    assert len(steps) == 200
    assert (slots["obs"][steps + 1] - slots["obs"][steps] == [0, 1]).all()
    assert not slots["is_terminal"].any()


def test_a_resumed_run_keeps_its_learning_settings():
    quick_train(Walk, out="a", steps=150)
    for change, message in [
        ({"lr": 0.5}, "keeps its lr"),
        ({"steps": 100}, "already made 150"),
        ({"out": "b"}, "Drop --out"),
    ]:
        with pytest.raises(pa.UserError, match=message):
            pa.train(env=Walk, resume="a", **change)
    with pytest.raises(pa.UserError, match="was trained on"):
        pa.train(env=Guess, resume="a")


def test_init_starts_a_new_run_from_the_weights():
    first = quick_train(Walk, normalize_observations=True)
    second = quick_train(Walk, normalize_observations=True, init=first.path, seed=1, steps=50)
    assert same(second.agent.get_weights(), first.agent.get_weights())
    assert same(second.agent.alg.target_model.get_weights(), first.agent.alg.model.get_weights())
    with pytest.raises(pa.UserError, match="do not fit"):
        quick_train(Walk, init=first.path, hidden=[5])


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir()))
def test_stored_runs_open_act_and_resume(name):
    shutil.copytree(STORED / name, "run")
    expected = json.loads(Path("run/expected.json").read_bytes())
    agent = pa.load("run")
    np.testing.assert_allclose(agent.q_values(expected["obs"]), expected["q"], atol=1e-4)
    assert pa.load("run", "best").predict(expected["obs"][0]) in (0, 1)
    before = metrics("run")
    assert pa.train(resume="run", steps=400).summary["updates"] == expected["updates_at_400"]
    assert metrics("run")[: len(before) - 1] == before[:-1]


def test_a_newer_format_is_refused_with_the_fix(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(state_file, "FORMAT_VERSION", 99)
        state_file.write_state(Path("future"), {})
    with pytest.raises(pa.UserError, match="Upgrade"):
        read_state(Path("future"))


def test_a_run_never_imports_the_code_that_it_names():
    Path("mine.py").write_text(
        f"open('imported', 'w').close()\n{TASKS.read_text('utf-8')}", "utf-8"
    )
    quick_train("mine.py:Walk", out="a", steps=50)
    Path("imported").unlink()
    for command in (["evaluate", "a"], ["train", "dqn", "--resume", "a"]):
        result = python("-m", "parl_agents", *command)
        assert result.returncode == 2
        assert f"parl-agents {' '.join(command)} --env mine.py:Walk" in result.stderr
    assert pa.load("a").predict([0, 0]) in (-1, 0, 1)
    assert not Path("imported").exists()


def test_resuming_does_not_ask_for_the_buffers_memory_twice(monkeypatch):
    quick_train(Walk, out="a", steps=3000, buffer_size=3000, learning_starts=3000)
    monkeypatch.setattr("parl_agents.memory.available_bytes", lambda: 50_000)
    assert pa.train(env=Walk, resume="a", steps=3010).summary["steps"] == 3010


def test_a_checkpoint_that_a_reader_holds_as_on_windows_does_not_end_the_run(monkeypatch, no_curve):
    replace, unlink, refusals = Path.replace, Path.unlink, [PermissionError] * 2

    def held_replace(draft, path):
        if path.name == "best.safetensors" and path.exists() and refusals:
            raise refusals.pop()
        return replace(draft, path)

    def held_unlink(path, missing_ok=False):
        if path.name == "step-0000000000.safetensors":
            raise PermissionError
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "replace", held_replace)
    monkeypatch.setattr(Path, "unlink", held_unlink)
    run = quick_train(PaysOne, checkpoint_every_steps=100)
    assert not refusals
    assert run.summary["steps"] == 600
