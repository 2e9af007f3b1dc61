"""Comparing runs, and how a run shows itself: in pictures, in VisualDL and in a notebook."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import succeed
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

import parl_agents as pa
from parl_agents import cli
from parl_agents.errors import UserError
from parl_agents.plots.comparison import compare
from parl_agents.plots.estimates import estimate
from parl_agents.runs import lettering
from parl_agents.runs.curve import Curve
from parl_agents.runs.folder import RunFolder
from parl_agents.runs.metrics import Metrics, require_visualdl
from parl_agents.runs.metrics_file import read_metrics
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.training.run import Run

pytestmark = pytest.mark.filterwarnings("error:Glyph")


def write_run(path, returns, seed=0, verdict=None, column="eval_return", algorithm="dqn", **given):
    """A value every 100 steps and 2 seconds. With a verdict, the run has ended, and is solved."""
    folder = RunFolder(path)
    folder.write_config(SCHEMAS[algorithm](seed=seed, **{"steps": 400} | given))
    lines = [f"{100 * i},{2 * i},{value}\n" for i, value in enumerate(returns, start=1)]
    Path(path, "metrics.csv").write_text(f"steps,seconds,{column}\n" + "".join(lines))
    if verdict is not None:
        folder.write_summary({"steps": 100 * len(returns), "eval_return": verdict, "solved": True})


def write_sacred(path, seed, returns, **config):
    """As Sacred writes NumPy's numbers."""
    wrapped = [{"dtype": "float64", "py/object": "numpy.float64", "value": v} for v in returns]
    env_args = {"map_name": "3m", "seed": seed}
    files = {
        "config": {"name": "qmix", "env": "sc2", "env_args": env_args, "seed": seed} | config,
        "info": {"test_return_mean": wrapped, "test_return_mean_T": [100, 200]},
        "run": {"start_time": "2021-03-01T10:00:00.000000", "heartbeat": "2021-03-01T10:00:50"},
    }
    Path(path).mkdir(parents=True)
    for name, content in files.items():
        Path(path, f"{name}.json").write_text(json.dumps(content))


def thick_lines(figure):
    lines = (line for line in figure.axes[0].lines if line.get_linewidth() > 1)
    return [(line.get_linestyle(), line.get_xydata().tolist()) for line in lines]


def legend(figure):
    return [text.get_text() for text in figure.axes[0].get_legend().get_texts()]


@pytest.fixture
def installed_fonts(monkeypatch):
    fonts = []
    monkeypatch.setattr(lettering, "_installed_fonts", lambda: fonts)
    monkeypatch.setattr(font_manager.fontManager, "ttflist", [*font_manager.fontManager.ttflist])
    return fonts


def test_groups_follow_what_alters_learning_and_are_named_by_what_differs():
    write_run("runs/a", [1], seed=0)
    write_run("runs/b", [3], seed=1, steps=900, log_every_steps=7, device="cpu")
    write_run("runs/c", [5], lr=0.5)
    write_run("runs/d", [7], algorithm="ppo")
    write_run("runs/e", [9], env="Acrobot-v1", gamma=0.5)
    result = pa.plot("runs", "runs/a")
    assert [(row.env, row.label, len(row.runs), row.value) for row in result.rows] == [
        ("CartPole-v1", "dqn lr=0.001", 2, 2),
        ("CartPole-v1", "dqn lr=0.5", 1, 5),
        ("CartPole-v1", "ppo", 1, 7),
        ("Acrobot-v1", "dqn", 1, 9),
    ]
    assert [axes.get_title() for axes in result.figure.axes] == ["CartPole-v1", "Acrobot-v1"]
    assert all(row.interval is None for row in result.rows)
    assert "no interval" in result.table


def test_a_label_with_many_differences_is_short_and_a_note_has_the_rest():
    write_run("runs/a", [1])
    write_run("runs/b", [1], gamma=0.5, lr=0.5, n_step=1, double=False)
    write_run("runs/c", [1], gamma=0.5, lr=0.25)
    result = compare(["runs"])
    labels = [row.label for row in result.rows]
    assert labels == ["dqn lr=0.001 ...", "dqn lr=0.5 ...", "dqn lr=0.25 ..."]
    assert "dqn lr=0.5 ... gamma=0.5 double=false n_step=1" in result.notes


def test_the_median_the_interquartile_mean_and_their_interval():
    for seed, value in enumerate([0, 1, 2, 3, 4, 15, 20, 1000]):
        write_run(f"runs/{seed}", [value], seed)
    assert compare(["runs"]).rows[0].value == 3.5
    assert compare(["runs"], statistic="iqm").rows[0].value == 6
    for seed in range(25):
        write_run(f"many/{seed}", [seed + 1], seed)
    assert compare(["many"]).rows[0].interval == (8, 18)  # As in tables of the sign test.


@pytest.mark.parametrize(("seeds", "level"), [(3, 75), (4, 87), (5, 93), (6, 96), (10, 97)])
def test_a_band_holds_the_median_as_often_as_it_says(seeds, level):
    """Each of the points is an experiment of its own, with skewed results whose median is 1."""
    for seed, values in enumerate(np.random.default_rng(0).lognormal(size=(seeds, 200))):
        write_run(f"runs/{seed}", values, seed, steps=20_000)
    result = pa.plot("runs")
    assert f"({level}%)" in result.table
    assert legend(result.figure)[-1].endswith(f"{level}% from {seeds} seeds")
    low, high = estimate(
        compare(["runs"]).groups[0].results, "eval_return", "steps", "iqm"
    ).interval
    error = 100 * np.sqrt(level / 100 * (1 - level / 100) / 200)
    assert 100 * np.mean((low <= 1) & (high >= 1)) == pytest.approx(level, abs=3 * error)


def test_seeds_that_stopped_as_solved_stay_in_the_curve_with_their_verdict():
    write_run("runs/0", [0, 99], 0, verdict=90)
    write_run("runs/1", [0, 50, 99], 1, verdict=80)
    write_run("runs/2", [0, 1, 2, 3], 2)
    result = pa.plot("runs")
    (row,) = result.rows
    assert (row.steps, row.value, row.solved, row.steps_to_solve) == (400, 80, 2, 300)
    assert thick_lines(result.figure) == [
        ("--", [[200, 50], [300, 80], [400, 80]]),
        ("-", [[100, 0], [200, 50]]),
    ]


def test_a_run_that_broke_off_ends_its_group_and_is_named():
    write_run("runs/whole", [1, 2, 3, 4], 0)
    write_run("runs/short", [3, 4], 1)
    result = compare(["runs"])
    assert (result.rows[0].steps, result.rows[0].value) == (200, 3)
    assert "short ends at step 200 of 400" in str(result)
    assert compare(["runs"], min_steps=300).rows[0].value == 4


def test_the_summary_of_a_run_that_has_gone_on_is_not_believed():
    write_run("run", [1, 2], verdict=90)
    write_run("run", [1, 2, 3])
    (row,) = compare(["run"]).rows
    assert (row.value, row.solved) == (3, None)


def test_runs_with_no_step_in_common_get_no_figure():
    write_run("runs/a", [1], 0)
    write_run("runs/b", ["", "", 5], 1)
    assert pa.plot("runs").rows[0].value is None


def test_a_repeated_seed_counts_once_unless_it_came_out_otherwise():
    write_run("old/a", [1, 2], verdict=7)
    write_run("old/b", [1, 2, 3])
    assert compare(["old"]).rows[0].runs == (Path("old/b"),)
    write_run("new/c", [4, 5, 6])
    assert len(compare(["old", "new"]).rows[0].runs) == 2
    labels = [row.label for row in compare(["old", "new"], by_folder=True).rows]
    assert labels == ["old: dqn", "new: dqn"]


def test_runs_that_lack_the_column_or_are_damaged_are_left_out_by_name():
    write_run("runs/good", [1], 0)
    write_run("runs/plain", [2], 1, column="train_return")
    write_run("runs/damaged", [1, "oops"], 2)
    result = compare(["runs"], metric="return")
    assert result.rows[0].runs == (Path("runs/good"),)
    assert "plain has no eval_return" in str(result)
    assert "line 3: eval_return is 'oops'" in str(result)
    with pytest.raises(UserError, match=r"No run has logged eval_win_rate.*train_return"):
        compare(["runs"], metric="win_rate")


def test_pymarls_runs_share_a_figure_with_ours():
    write_sacred("sacred/1", 11, [1.0, 4.0], t_max=5)
    write_sacred("sacred/2", 12, [3.0, 8.0], t_max=6)
    write_sacred("sacred/3", 13, [0.0, 0.0], evaluate=True, checkpoint_path="models/a")
    write_run("ours", [5, 9], algorithm="qmix", env="sc2/3m")
    result = pa.plot("sacred", "ours", x="time")
    assert legend(result.figure) == ["qmix (PyMARL), 2 seeds", "qmix, 1 seed"]
    assert thick_lines(result.figure) == [("-", [[25, 2], [50, 6]]), ("-", [[2, 5], [4, 9]])]
    assert "spread evenly" in result.table


@pytest.mark.usefixtures("no_curve")
def test_our_own_sacred_folder_has_the_numbers_of_its_info_json():
    words = "env=game/two_step t_max=40 test_interval=20 test_nepisode=3 batch_size=4 seed=1"
    pa.pymarl.main(["--config=vdn", "--env-config=battle", "with", *words.split()])
    info = json.loads(Path("results/sacred/1/info.json").read_text())
    ((_, points),) = thick_lines(pa.plot("results").figure)
    assert points == np.transpose([info["test_return_mean_T"], info["test_return_mean"]]).tolist()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("steps,loss\r\n1000,0.25\r\n2000,\r\n1.00E+06,1250\r\n,\r\n", "utf-8-sig"),
        ("sep=;\nsteps;loss\n1.000;0,25\n2.000;\n1.000.000;1.250\n", "cp1252"),
        ("# 2000 steps of DQN\nsteps,loss\n1000,0.25\n2000,\n1e6,1250\n", "ascii"),
        ("steps\tloss\n1000000\t1250\n2000\t\n1000\t0.25\n", "utf-16"),
        ('实验\nsteps,loss,备注\n"1,000",0.25,好\n"2,000",,\n"1,000,000","1,250",\n', "gbk"),
    ],
)
def test_metrics_that_a_spreadsheet_saved(text, encoding):
    Path("metrics.csv").write_bytes(text.encode(encoding))
    expected = {"steps": [1000, 2000, 1e6], "loss": [0.25, np.nan, 1250]}
    np.testing.assert_equal(read_metrics(Path("metrics.csv")), expected)


def test_a_number_that_reads_two_ways_is_refused():
    Path("metrics.csv").write_text("steps;loss\n100;1,250\n")
    with pytest.raises(UserError, match="line 2: loss is '1,250'"):
        read_metrics(Path("metrics.csv"))


def test_the_command_expands_patterns_keeps_files_and_needs_no_paddle():
    write_run("runs/a1", [10], 0)
    write_run("runs/a2", [20], 1)
    write_run("runs/b", [90], 2)
    Path("plot.png").write_text("mine")
    code = "import sys, parl_agents.cli as c; c.main(); assert 'paddle' not in sys.modules"
    row = succeed("-c", code, "plot", "runs/a*").stdout.splitlines()[1]
    assert row.split()[:5] == ["CartPole-v1", "dqn", "2", "100", "15"]
    assert Image.open("plot-2.png").width > 500
    assert Path("plot.png").read_text() == "mine"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run --out mine.png", "already exists"),
        ("run --out notes.txt", "names no picture"),
        ("nowhere", "There is no folder nowhere"),
        ("empty", "holds no run"),
        ("run --min-steps 1e6", "has only 100 steps"),
    ],
)
def test_mistakes(words, message, capsys):
    write_run("run", [1])
    Path("empty").mkdir()
    Path("mine.png").touch()
    assert cli.main(["plot", *words.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("plot.png").exists()


def test_without_a_font_chinese_is_spelled_out_and_explained(installed_fonts):
    write_run("_实验$x^$", [1])
    result = pa.plot("_实验$x^$", by_folder=True, title="$\\nope$")
    assert legend(result.figure) == ["_ShiYan$x^$: dqn, 1 seed"]
    assert "_ShiYan$x^$: dqn, 1 seed  is  _实验$x^$: dqn, 1 seed" in result.table


def test_an_installed_font_is_used_for_the_characters_that_it_has(installed_fonts):
    font = FontBuilder(1000)
    font.setupGlyphOrder(names := [".notdef", "shi"])
    font.setupCharacterMap({ord("实"): "shi"})
    font.setupGlyf({name: TTGlyphPen(None).glyph() for name in names})
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "One Character", "styleName": "Regular"})
    font.setupOS2(usWeightClass=400)
    font.setupPost()
    font.save("one.ttf")
    Path("damaged.ttf").write_text("no font")
    installed_fonts += [str(Path(name).resolve()) for name in ("damaged.ttf", "one.ttf")]
    write_run("run", [1], env="实验")
    assert pa.plot("run").figure.axes[0].get_title() == "实Yan"


def test_a_runs_curve_tells_chinese_titles_apart():
    """Boxes, or no title, would make the two pictures the same."""
    for name, curve in {"迷宫": Curve(), "棋盘": Curve()}.items():
        assert curve.draw(Path(f"{name}.png"), [{"steps": 1, "eval_return": 2}], name, None) == ""
    assert Path("迷宫.png").read_bytes() != Path("棋盘.png").read_bytes()


def test_visualdl_holds_each_row_once_after_a_resume(tmp_path):
    visualdl = pytest.importorskip("visualdl")
    first, resumed = Metrics(tmp_path, visualdl=True), Metrics(tmp_path, visualdl=True)
    first.open(0)
    first.add({"steps": 10, "loss": 1.0})
    resumed.load_state_dict(first.state_dict())
    first.add({"steps": 20, "loss": 9.0})  # Lost with the process.
    first.close()
    resumed.open(10)
    resumed.add({"steps": 20, "loss": 2.0})
    resumed.close()
    (file,) = tmp_path.glob("vdlrecords*")
    points = visualdl.LogReader(file_path=str(file)).get_data("scalar", "loss")
    assert [(point.id, point.value) for point in points] == [(10, 1), (20, 2)]


def test_without_visualdl_the_message_has_the_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "visualdl", None)
    with pytest.raises(UserError, match="pip install visualdl"):
        require_visualdl()


def test_a_run_displays_its_summary_and_curve_with_names_as_text():
    run = Run(None, SCHEMAS["dqn"](env="<Maze>"), Path("a&b"), {"steps": 12000, "solved": None})
    assert "<img" not in run._repr_html_()
    run.path.mkdir()
    (run.path / "curve.png").write_bytes(b"png")
    for part in ("&lt;Maze&gt;", "a&amp;b", "12,000", "data:image/png;base64,cG5n"):
        assert part in run._repr_html_()


def test_in_a_kernel_without_widgets_the_bar_is_one_output_that_updates():
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    code = """
import sys; sys.modules["ipywidgets"] = None
from parl_agents.training.progress import Progress
Progress(0, 100, quiet=True).close()
progress = Progress(10, 100, quiet=False)
progress.advance(30); progress.show({"steps": 40, "eval_return": 7}); progress.close()
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    (output,) = nbclient.execute(notebook).cells[0].outputs
    assert '<progress value="40" max="100"' in output.data["text/html"]
    assert "greedy 7" in output.data["text/plain"]
