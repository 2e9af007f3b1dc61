"""The commands, the run folder and the examples, as a user meets them."""

import json
import shutil
import struct
from pathlib import Path

import paddle
import pytest
from conftest import COMPILED, QUICK, ROOT, flags, metrics, python, quick_train, succeed
from PIL import Image
from tasks import Guess, Walk
from tensorboardX.proto.event_pb2 import Event

import parl_agents as pa
from parl_agents.cli import main
from parl_agents.seeding import Purpose, Seeds

SCRIPT = ROOT / "train" / "dqn.py"


def events(run):
    (file,) = run.glob("events.out.tfevents.*")
    data = file.read_bytes()
    while data:
        (length,) = struct.unpack("<Q", data[:8])
        yield Event.FromString(data[12 : 12 + length])
        data = data[16 + length :]


def test_the_default_command_solves_cartpole_and_writes_the_run(capsys):
    result = succeed(SCRIPT)
    (run,) = Path("runs").iterdir()
    summary = json.loads((run / "summary.json").read_bytes())
    assert (summary["solved"], summary["backend"]) == (True, COMPILED)
    assert "Device: cpu" in result.stderr
    assert "\r" not in result.stderr
    assert str(run) in result.stdout
    assert Image.open(run / "curve.png").width > 500
    logged = [e.step for e in events(run) for value in e.summary.value if value.tag == "updates"]
    assert logged == [int(row["steps"]) for row in metrics(run)]

    assert main(["evaluate", str(run), "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["episodes"], report["mean_return"]) == (100, summary["eval_return"])


@pytest.mark.parametrize(
    ("words", "status", "text"),
    [
        (["--help"], 0, "--n-step"),
        (["--gama", "1"], 2, "'--gamma'"),
        (["--clip", "1"], 2, "only for ppo, ippo, mappo"),
        (["--env", "Nope-v0"], 2, "Unknown environment"),
    ],
)
def test_help_and_mistakes_answer_without_paddle(words, status, text):
    result = python("-X", "importtime", SCRIPT, *words)
    assert result.returncode == status
    assert text in result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    assert not [line for line in result.stderr.splitlines() if line.endswith(" paddle")]


@pytest.mark.usefixtures("no_curve")
def test_flags_in_each_spelling():
    spelt = [
        "--N_Step=2",
        "--no-double",
        "--dueling",
        "false",
        "--noisy",
        "--hidden",
        "8",
        "4",
        "--target-return",
        "-1e2",
    ]
    assert (
        main(
            [
                "train",
                "DQN",
                *flags(QUICK),
                *spelt,
                "--steps",
                "1e2",
                "--no_compile",
                "--out",
                "运行 a",
            ]
        )
        == 0
    )
    config = pa.load("运行 a").config
    assert (config.n_step, config.double, config.dueling, config.noisy) == (2, False, False, True)
    assert (config.hidden, config.steps, config.compile, config.target_return) == (
        (8, 4),
        100,
        False,
        -100,
    )


@pytest.mark.skipif(paddle.device.cuda.device_count() > 0, reason="needs a machine with no GPU")
def test_an_absent_gpu_exits_2_with_the_way_out(capsys):
    assert main(["train", "dqn", "--device", "gpu"]) == 2
    assert "--device cpu" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.usefixtures("no_curve")
def test_out_never_touches_what_is_there():
    quick_train(Guess, steps=10, out="a")
    Path("b").mkdir()
    Path("b/.notes").write_text("mine")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for out in ("a", "b", "b/.notes", "b/.notes/c"):
        assert main(["train", "dqn", "--out", out]) == 2
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


@pytest.mark.usefixtures("no_curve")
def test_training_checks_and_the_verdict_use_separate_seeds():
    class Recording(Walk):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return super().reset(seed=seed)

    seeds = []
    quick_train(Recording, num_envs=2)
    played = [seed for seed in seeds if seed != 0]  # Seed 0 only inspects a new copy.
    assert len(played) == len(set(played)) > 30
    assert played[-4:] == [Seeds(0, Purpose.EVALUATION)[index] for index in range(4)]


@pytest.mark.usefixtures("no_curve")
def test_stopping_on_the_last_training_returns():
    options = {
        "lr": 0.01,
        "epsilon_end": 0,
        "steps": 2000,
        "stop_when_solved": True,
        "target_return": 1,
    }
    run = quick_train(Guess, stop_on_last_episodes=150, **options)
    assert 500 < run.summary["steps"] < 1000
    assert quick_train(Guess, **options).summary["steps"] == 250


@pytest.mark.usefixtures("no_curve")
def test_a_gif_shows_the_first_episode_and_overwrites_nothing(monkeypatch):
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run = quick_train("CartPole-v1", steps=10)
    result = pa.evaluate(run.path, episodes=1, gif="a.gif")
    assert result.lengths[0] - 2 <= Image.open("a.gif").n_frames <= result.lengths[0] + 1
    assert main(["evaluate", str(run.path), "--gif", "a.gif"]) == 2


def test_a_checkout_without_symlinks_trains():
    for name in ("parl_agents", "models", "algorithms", "train"):
        shutil.copytree(ROOT / name, Path("zip", name), symlinks=True)
    for name in ("models", "algorithms"):
        Path("zip/parl_agents", name).unlink()
        Path("zip/parl_agents", name).write_text(f"../{name}")  # As git leaves it on Windows.
    result = succeed(
        "-v", "zip/train/dqn.py", "--steps", "1100", "--eval-episodes", "1", env={"PYTHONPATH": ""}
    )
    assert str(Path("zip/models/q_network.py")) in result.stderr


def test_output_survives_a_gbk_console():
    result = succeed(
        SCRIPT, "--steps", "10", "--out", "run-😀", env={"PYTHONIOENCODING": "gbk"}, encoding="gbk"
    )
    assert "run-" in result.stdout


def test_the_own_loop_example_learns():
    lines = succeed(ROOT / "examples" / "own_loop.py").stdout.splitlines()
    assert max(int(line.split()[4]) for line in lines) >= 250
    assert COMPILED in lines[-1]


def test_the_own_parts_example_solves_its_task():
    succeed(ROOT / "examples" / "own_parts.py")
    (summary,) = (json.loads(path.read_bytes()) for path in Path("runs").glob("*/summary.json"))
    assert (summary["solved"], summary["backend"]) == (True, COMPILED)
