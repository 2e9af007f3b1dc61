import ast
import contextlib
import importlib.util
import json
import re
import sys
import types
from pathlib import Path

import pytest
from conftest import ROOT

from parl_agents.parl_seam import parl_is_installed

manager = pytest.importorskip("jupyter_client.manager")
pytestmark = [
    pytest.mark.system,
    pytest.mark.skipif(sys.platform == "win32", reason="needs symlinks and signals"),
]

NOTEBOOKS = sorted((ROOT / "notebooks").glob("*.ipynb"))
WRITES_BESIDE_A_RUN = ("resume=", "pa.plot(", ".save(", "pa.replay_run(")


class Kernel:
    def __init__(self, process, client):
        self.process, self.client = process, client
        self.shown = []

    def run(self, code, interrupt=False):
        """Returns what the cell printed. `interrupt` presses the button once a bar has moved."""
        printed = []

        def receive(message):
            nonlocal interrupt
            content = message["content"]
            printed.append(content.get("text", ""))
            self.shown.append(content.get("data", {}))
            if interrupt and message["msg_type"] == "update_display_data":
                interrupt = False
                self.process.interrupt_kernel()

        reply = self.client.execute_interactive(code, output_hook=receive, timeout=600)["content"]
        assert reply["status"] == "ok", "\n".join([code, *reply.get("traceback", [])])
        return "".join(printed)

    def value(self, expression):
        return ast.literal_eval(self.run(f"print(repr(({expression})))"))

    def count(self, mime_type):
        return sum(mime_type in data for data in self.shown)


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    (tmp_path / "install").symlink_to(ROOT / "install")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("PIP_REQUIRE_HASHES", "1")  # So pip would refuse to install anything.
    process, client = manager.start_new_kernel(startup_timeout=200, cwd=tmp_path / "notebooks")
    yield Kernel(process, client)
    client.stop_channels()
    process.shutdown_kernel(now=True)


def code_cells(path):
    cells = json.loads(path.read_text(encoding="utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def run_notebook(kernel, name):
    if not parl_is_installed():
        pytest.skip("the first cell would install PARL")
    setup, *cells = ("".join(cell["source"]) for cell in code_cells(ROOT / "notebooks" / name))
    assert kernel.run(setup).startswith("环境已就绪")
    for code in cells:
        kernel.run(code)
        if any(call in code for call in WRITES_BESIDE_A_RUN):
            kernel.run(code)


def test_notebooks_are_stored_clean_with_one_first_cell_and_no_fixed_folder():
    assert len(NOTEBOOKS) == 5
    for path in NOTEBOOKS:
        cells = code_cells(path)
        assert path.name.isascii()
        assert cells[0]["source"] == code_cells(NOTEBOOKS[0])[0]["source"]
        assert not any(cell["outputs"] or cell["execution_count"] for cell in cells)
        trees = (ast.parse("".join(cell["source"])) for cell in cells)
        nodes = (node for tree in trees for node in ast.walk(tree))
        assert "out" not in {node.arg for node in nodes if isinstance(node, ast.keyword)}


def test_the_links_of_the_notebooks_and_the_chinese_manual_hold():
    for file in (ROOT / "README.zh-CN.md", *NOTEBOOKS):
        targets = re.findall(r"\]\((?!http|#)([^)#]+)", file.read_text(encoding="utf-8"))
        assert targets
        assert [target for target in targets if not (file.parent / target).exists()] == []


def test_the_first_notebook_learns_by_hand_and_with_its_own_parts(kernel):
    run_notebook(kernel, "01_dqn.ipynb")
    assert kernel.value("before") < 50 < 100 < kernel.value("max(scores)")
    assert kernel.value("run.summary['solved']")
    assert kernel.value("longer.summary['steps'] - run.summary['steps']") == 1000
    assert kernel.value("[int(loaded.predict([0, 0, s / 10, s])) for s in (1, -1)]") == [1, 0]
    assert kernel.value("type(mine.agent.alg) is MyDQN and mine.summary['eval_return']") > 200
    assert sum("<img" in data.get("text/html", "") for data in kernel.shown) == 2


def test_the_second_notebook_finds_the_fault_and_its_fix_learns(kernel):
    run_notebook(kernel, "02_why_no_learning.ipynb")
    assert kernel.value("report.failure.name, fixed_report.passed") == ("true end", True)
    assert kernel.value("faulty_score") < 40 < 80 < kernel.value("fixed_score")
    assert kernel.value("diagnosis.findings[0].name") == "no_true_end"


def test_the_third_notebook_tells_qmix_from_vdn_and_shows_a_battle(kernel):
    run_notebook(kernel, "03_qmix_vdn.ipynb")
    assert kernel.value("[r.summary['eval_return'] for r in (vdn_game, qmix_game)]") == [7, 8]
    assert kernel.value("max(r.summary['win_rate'] for r in (vdn, qmix))") > 0.5
    assert (kernel.count("image/png"), kernel.count("image/gif")) == (4, 2)


def test_the_fourth_notebook_beats_twap_and_goes_on_the_wall_clock(kernel):
    run_notebook(kernel, "04_live_trading.ipynb")
    assert kernel.value("comparison.verdict()") == "The agent beats TWAP."
    assert kernel.value("run.summary['missed_deadlines']") == 0
    # A delay with a mean of 2 s passes 2.5 s in exp(-1.25) of the decisions.
    share = kernel.value("late.summary['missed_deadlines'] / late.summary['decisions']")
    assert share == pytest.approx(0.287, abs=0.04)
    assert kernel.value("live.config.clock, live.summary['updates'] > 0") == ("wall", True)
    assert kernel.count("image/png") == 3


def test_the_fifth_notebook_shows_lag_repeatability_and_a_restart(kernel):
    run_notebook(kernel, "05_parallel_actors.ipynb")
    updates = kernel.value("alone.summary['updates']")
    assert kernel.value("together.summary['updates']") == pytest.approx(updates, rel=0.05)
    assert kernel.value("max(lags)") > 0
    first, second = kernel.value("[r.agent.q_values(state).tolist() for r in (first, second)]")
    assert first == second
    assert kernel.value("survivor.summary['actor_restarts']") == 1


def test_an_interrupt_returns_the_run_and_the_cell_and_its_advice_both_run(kernel):
    kernel.run(
        "import gymnasium, parl_agents as pa\n"
        "def pole(): return gymnasium.make('CartPole-v1')\n"
        "endless = dict(steps=10**8, stop_when_solved=False, learning_starts=10)"
    )
    cell = "run = pa.train('dqn', env=pole, **endless)"
    advice = kernel.run(cell, interrupt=True).splitlines()[-1].strip()
    folder, summary = kernel.value("str(run.path), run.summary")
    assert summary["interrupted"]
    assert advice == f"pa.train('dqn', resume={folder!r}, env=pole)"
    checkpoints = Path("notebooks", folder, "checkpoints")
    assert (checkpoints / f"step-{summary['steps']:010d}.safetensors").exists()
    kept, saved = kernel.value(
        "[a.q_values([0, 0, 0.1, 0]).tolist() for a in (run.agent, pa.load(run.path))]"
    )
    assert kept == saved

    kernel.run(f"run = {advice}", interrupt=True)
    assert kernel.value("str(run.path)") == folder
    assert kernel.value("run.summary['steps']") > summary["steps"]

    kernel.run(cell, interrupt=True)
    assert kernel.value("str(run.path)") != folder


@pytest.fixture
def setup(monkeypatch):
    """The first cell's module, with `calls` in place of pip."""
    spec = importlib.util.spec_from_file_location("setup", ROOT / "install" / "notebook_setup.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    stale, module.calls, module.real_pip_install = set(), [], module.pip_install
    monkeypatch.setattr(sys, "path", list(sys.path))
    module.stale_packages = lambda: stale
    module.pip_install = lambda *arguments: module.calls.append(arguments)
    return module


def pretend(setup, changes, loaded=()):
    """An environment with these changes, which pip takes back."""
    if not parl_is_installed():
        pytest.skip("needs a whole install to differ from")
    whole = {k: v for k, v in setup.installed_versions().items() if "paddlepaddle" not in k}
    builds = {k: v for k, v in changes.items() if "paddlepaddle" in k}
    after = whole | (builds or {"paddlepaddle": "3.3.1"})
    setup.installed_versions = lambda: after if setup.calls else whole | changes
    setup.loaded_packages = lambda: set(loaded)


@pytest.mark.parametrize(
    ("found", "asked"),
    [
        ({}, "paddlepaddle==3.3.*"),
        ({"paddlepaddle": "2.4.2"}, "paddlepaddle==3.3.*"),
        ({"paddlepaddle": "2.6.2"}, "paddlepaddle==2.6.2"),
        ({"paddlepaddle": "3.0.0"}, "paddlepaddle==3.0.0"),
        ({"paddlepaddle-gpu": "2.6.2.post120"}, "paddlepaddle-gpu==2.6.2.post120"),
        ({"paddlepaddle-gpu": "2.4.0.post112"}, "paddlepaddle-gpu>=2.6.2,<4"),
    ],
)
def test_the_first_cell_keeps_a_usable_paddle_and_never_adds_the_other_build(setup, found, asked):
    pretend(setup, found | {"parl": "2.0.5"})
    setup.prepare()
    packages, checkout = setup.calls
    assert [word for word in packages if "paddle" in word] == [asked]
    assert ("./install/zlib_first" in packages) == ("gpu" in asked)
    assert "--no-deps" in checkout


def test_the_first_cell_refuses_two_builds_and_an_unsupported_python(setup):
    pretend(setup, {"paddlepaddle": "3.3.1", "paddlepaddle-gpu": "2.6.2"})
    with pytest.raises(setup.SetupError, match="uninstall"):
        setup.prepare()
    setup.sys = types.SimpleNamespace(version_info=(3, 7, 4))
    with pytest.raises(setup.SetupError, match=r"是 3\.7"):
        setup.prepare()
    assert not setup.calls


@pytest.mark.parametrize("loaded", ["protobuf", "numpy"])
def test_the_first_cell_asks_for_a_restart_while_a_replaced_package_is_loaded(setup, loaded):
    assert "pytest" in setup.loaded_packages()
    pretend(setup, {"paddlepaddle": "3.3.1", "protobuf": "5.29.0"}, [loaded])
    for _ in range(2):
        asks = pytest.raises(setup.SetupError, match="protobuf。\n请重启内核")
        with asks if loaded == "protobuf" else contextlib.nullcontext():
            setup.prepare()
    assert len(setup.calls) == 2


def test_the_first_cell_shows_why_pip_failed(setup):
    with pytest.raises(setup.SetupError, match=r"(?s)no-such-file\.txt.*PIP_INDEX_URL"):
        setup.real_pip_install("-r", "no-such-file.txt")
