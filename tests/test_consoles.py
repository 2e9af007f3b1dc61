"""Output under a console that lacks some characters, as a Chinese Windows's does."""

import contextlib
import io
import json
import sys
from pathlib import Path

import pytest
from conftest import quick_train, succeed

import parl_agents as pa
from parl_agents.compile.trace import paddle_can_trace
from parl_agents.console import say, show

NAME = "实验🚀한"  # GBK has only the first two.
IN_GBK = "实验\\U0001f680\\ud55c"
BRIEFLY = "--steps 200 --eval-episodes 2"
# Each with its exit status.
COMMANDS = {
    f"train dqn {BRIEFLY} --out NAME/a": 0,
    "train dqn --resume NAME/a --steps 300": 0,
    "train dqn --out NAME/a": 2,
    "evaluate NAME/a --episodes 1": 0,
    "evaluate NAME/missing": 2,
    "export NAME/a --out NAME/policy.onnx": 0,
    "export NAME/a --out NAME/policy --format paddle": 0,
    "diagnose NAME/a": 0,
    "plot NAME/a --by-folder --title NAME --out NAME/plot.png": 0,
    "check NAME/pole.py:make --steps 100": 0,
    "serve NAME/missing": 2,
    "replay --env battle/3m --policy random --episodes 1 --out NAME/replays": 0,
    "maps": 0,
    f"trading {BRIEFLY} --sessions 2 --out NAME/orders": 0,
}
RUN_COMMANDS = """
import json, sys
from parl_agents import cli
from parl_agents.trading import command as trading

name, statuses = sys.argv[1], {}
for line in sys.argv[2:]:
    sys.stdout.reconfigure(errors="strict")  # As each command would find it.
    words = line.replace("NAME", name).split()
    statuses[line] = trading.main(words[1:]) if words[0] == "trading" else cli.main(words)
print(json.dumps(statuses))
"""


@contextlib.contextmanager
def gbk_console():
    """Yields a function that reads what both streams have got."""
    stream = io.TextIOWrapper(io.BytesIO(), "gbk", write_through=True)
    with contextlib.redirect_stdout(stream), contextlib.redirect_stderr(stream):
        yield lambda: stream.buffer.getvalue().decode("gbk")


@pytest.mark.parametrize(
    ("variables", "shown"),
    [
        ({"PYTHONIOENCODING": "gbk"}, IN_GBK),
        pytest.param(
            {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": ""},
            "\\udce5\\udcae\\udc9e",
            marks=pytest.mark.skipif(sys.platform != "linux", reason="names are UTF-8 elsewhere"),
        ),
    ],
    ids=["gbk", "ascii-locale"],
)
def test_commands_take_a_name_that_the_console_cannot_show(variables, shown):
    wanted = {k: v for k, v in COMMANDS.items() if paddle_can_trace() or "onnx" not in k}
    Path(NAME).mkdir()
    Path(NAME, "pole.py").write_bytes(b"import gymnasium as g\nmake=lambda: g.make('CartPole-v1')")
    result = succeed("-c", RUN_COMMANDS, NAME, *wanted, env=variables, encoding="gbk")
    assert json.loads(result.stdout.splitlines()[-1]) == wanted
    assert f"The run is in {shown}" in result.stdout
    assert f"Error: {shown}" in result.stderr
    assert Path(NAME, "a", "curve.png").exists()


@pytest.mark.parametrize("write", [say, show])
def test_only_what_the_console_lacks_is_escaped(write):
    with gbk_console() as shown:
        write(NAME)
    assert shown().strip() == IN_GBK


def test_plot_from_python(no_curve):
    run = quick_train("CartPole-v1", out=NAME)
    with gbk_console() as shown:
        pa.plot(run)
    assert IN_GBK in shown()


def test_train_seeds_from_python():
    with gbk_console() as shown:
        pa.train_seeds("dqn", seeds=[0, 1], steps=100, eval_episodes=1, out=NAME)
    assert f"The runs are in {IN_GBK}" in shown()


def test_pymarls_print_config_from_python():
    words = ["print_config", "--config=vdn", "--env-config=battle", "with", f"name={NAME}"]
    with gbk_console() as shown:
        pa.pymarl.main(words)
    assert IN_GBK in shown()
