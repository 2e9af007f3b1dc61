"""Settings as people type and save them."""

import re
from pathlib import Path

import pytest
from conftest import ROOT, TASKS, metrics, quick_train, same

import parl_agents as pa
from parl_agents.settings.algorithms import SCHEMAS
from parl_agents.settings.policy_schema import PolicyConfig
from parl_agents.settings.resolve import SettingsFile, resolve, user_settings
from parl_agents.settings.schema import DQNConfig
from parl_agents.settings.values import settings_of

TEXT = """# 学习率，越小越稳定

LR: 2e-5  # 注释
steps: 1e6
n-step: 2
double: no
max_grad_norm: None
hidden: [32, 16]
"""
MEANT = {
    "lr": 2e-5,
    "steps": 10**6,
    "n_step": 2,
    "double": False,
    "max_grad_norm": None,
    "hidden": (32, 16),
}


def from_file(content):
    Path("settings.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return user_settings(DQNConfig, {}, SettingsFile.read("settings.yaml"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "gbk"])
@pytest.mark.parametrize("word", ["地图", "Ｍａｐ", "éàü é"])
def test_a_short_file_keeps_its_letters(word, encoding):
    Path("settings.yaml").write_text(f"init: {word}", encoding)
    assert SettingsFile.read("settings.yaml").get("init") == word


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(encoding, newline):
    assert from_file(TEXT.replace("\n", newline).encode(encoding)) == MEANT


def test_spaces_pasted_from_a_web_page_are_spaces():
    assert from_file(TEXT.replace(": ", ":\N{NO-BREAK SPACE}")) == MEANT


@pytest.mark.parametrize(
    ("name", "typed", "value"),
    [
        ("steps", "1e6", 10**6),
        ("steps", "50_000", 50_000),
        ("steps", 1e3, 1000),
        ("lr", "2E-5", 2e-5),
        ("gamma", ".9", 0.9),
        ("gamma", 1, 1.0),
        ("double", "False", False),
        ("max_grad_norm", "None", None),
        ("hidden", "64 32", (64, 32)),
        ("hidden", 8, (8,)),
        ("hidden", "[64,32]", (64, 32)),
        ("hidden", "64，32", (64, 32)),
        ("device", "GPU:1", "gpu:1"),
        ("env_kwargs", "{a: false, b: 1e-2, c: None}", {"a": False, "b": 0.01, "c": None}),
    ],
)
def test_values_take_their_declared_type(name, typed, value):
    result = user_settings(DQNConfig, {name: typed}, SettingsFile.read(None))[name]
    assert (result, type(result)) == (value, type(value))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"gama": 0.9}, "Did you mean 'gamma'"),
        ({"gamma": 1.5}, "from 0, up to 1, not 1.5"),
        ({"lr": "nan"}, "lr must be a number above 0"),
        ({"lr": "inf"}, "lr must be"),
        ({"target_return": "inf"}, "must be a number"),
        ({"steps": 1.5}, "whole number"),
        ({"steps": True}, "whole number"),
        ({"hidden": "64,0"}, "list of"),
        ({"double": "maybe"}, "true or false"),
        ({"device": "cuda"}, "auto, cpu, gpu or gpu:N"),
        ({"env_kwargs": "{a:1}"}, "name: value"),
        ({"env_kwargs": {"a": object()}}, "plain data"),
        ({"burn_in": 2}, "does nothing without recurrent"),
        ({"target_tau": 0.1, "target_sync_steps": 5}, "Set only one"),
        ({"target_sync_steps": None}, "never move"),
        ({"buffer_size": 10}, "below batch_size"),
        ({"buffer_size": 10**13}, "GB of memory.*Lower buffer_size"),
        ({"hidden": [65_536] * 9}, "GB of memory.*Lower hidden"),
        ({"preset": "rainbo"}, "Did you mean 'rainbow'"),
        ({"algorithm": "dqm"}, "Did you mean 'dqn'"),
        ({"config": "absent.yaml"}, "no settings file"),
        ({"resume": "absent"}, "not a run's folder"),
    ],
)
@pytest.mark.usefixtures("no_curve")
def test_a_bad_setting_is_refused_before_anything_is_written(settings, message):
    with pytest.raises(pa.UserError, match=message):
        pa.train(**settings)
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("lr: 1\nlr: 2", "line 2.*duplicate"),
        ("n_step: 1\nN-Step: 2", "twice"),
        ("lr：0.1", "ASCII colon"),
        ("\n", "holds no settings"),
        ("gamma: 0,9", "gamma in settings.yaml must be"),
        ("lr: !!python/object/apply:os.getcwd []", "line 1"),
        ("env_kwargs: " + "[" * 500, "levels"),
        ("env_kwargs: &a {b: *a}", "itself"),
        (
            "env_kwargs:\n  a0: &a0 [1]\n"
            + "".join(f"  a{i + 1}: &a{i + 1} [*a{i}, *a{i}]\n" for i in range(40)),
            "aliases",
        ),
        ("#" * 200_000, "too large"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_file_is_refused_with_the_cause(content, message):
    with pytest.raises(pa.UserError, match=message):
        from_file(content)


def test_flags_beat_the_file_which_beats_the_presets():
    Path("settings.yaml").write_text("preset: rainbow\nn_step: 7\nlr: 0.5\ntarget_tau: 0.1\n")
    config = resolve(
        DQNConfig, user_settings(DQNConfig, {"lr": 0.25}, SettingsFile.read("settings.yaml"))
    )
    assert (config.lr, config.n_step, config.noisy, config.num_envs) == (0.25, 7, True, 10)
    assert (config.target_tau, config.target_sync_steps) == (0.1, None)


@pytest.mark.parametrize(
    "settings", [{"preset": "rainbow"}, {"target_tau": 0.1, "max_grad_norm": None}], ids=str
)
@pytest.mark.usefixtures("no_curve")
def test_a_runs_own_config_repeats_it(settings):
    first = quick_train(f"{TASKS}:Walk", seed=7, **settings)
    second = pa.train("dqn", config=first.path / "config.yaml")
    assert second.path != first.path
    assert same(first.agent.get_weights(), second.agent.get_weights())
    assert metrics(first.path) == metrics(second.path)


@pytest.mark.parametrize("algorithm", SCHEMAS)
def test_the_reference_lists_every_setting_with_its_default(algorithm):
    page = (ROOT / "docs" / "settings.md").read_text("utf-8")
    schema, listed = SCHEMAS[algorithm], {}
    learns_on_policy, is_team = issubclass(schema, PolicyConfig), schema.FAMILY == "teams"
    applies = {
        "Every run": True,
        "One agent": not is_team,
        "Actor-critics": learns_on_policy,
        "PPO": "ppo" in algorithm,
        "Teams that learn from a buffer": is_team and not learns_on_policy,
    }
    for title, _, table in (section.partition("\n") for section in re.split("\n#+ ", page)):
        if applies.get(title, algorithm.upper() in re.findall(r"\w+", title)):
            listed |= re.findall(r"^\| `(\w+)` \| `(.*?)` \|", table, re.MULTILINE)
    listed = {name: value for name, value in listed.items() if name not in schema.WITHOUT}
    settings = settings_of(SCHEMAS[algorithm])
    assert listed | {"algorithm": algorithm} == {k: str(v.default) for k, v in settings.items()}


def test_a_chosen_rate_falls_by_the_presets_share():
    config = resolve(DQNConfig, {"env": "MountainCar-v0", "lr": 2e-5})
    assert config.lr_end == pytest.approx(5e-7)
