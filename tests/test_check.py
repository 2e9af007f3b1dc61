"""`check` passes sound code, and points each planted fault to its cause."""

import functools
import random
import sys
import tempfile
import textwrap
import types
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from conftest import ROOT, python
from gymnasium import spaces

import parl_agents as pa
from parl_agents import cli
from parl_agents.algorithms import A2C, DQN, PPO
from parl_agents.checks.causes import Cause
from parl_agents.checks.probe_env import ProbeEnv
from parl_agents.checks.probes import PROBES
from parl_agents.models import ActorCritic, QNetwork

EXAMPLE = ROOT / "examples" / "plain_dqn.py"
TEN_SEEDS = range(1000, 1010)
check = functools.partial(pa.check, quiet=True)

# The example's Agent again, in NumPy, so that the example's own loop runs ten times as fast.
NUMPY_AGENT = """
class Agent:
    def __init__(self, obs_dim, act_dim, gamma):
        self.gamma, self.updates = gamma, 0
        self.weights = np.random.normal(0, 0.1, (obs_dim, act_dim))
        self.gradient, self.mean, self.square = np.zeros((3, obs_dim, act_dim))
        self.sync_target()

    def sync_target(self):
        self.target = self.weights.copy()

    def predict(self, state):
        return int((state @ self.weights).argmax())

    def learn(self, batch):
        states, actions, rewards, next_states = zip(*batch)
        goes_on = np.array([state is not None for state in next_states])
        following = np.array([states[0] if state is None else state for state in next_states])
        states, taken = np.array(states), np.eye(2)[list(actions)]
        target = rewards + self.gamma * goes_on * (following @ self.target).max(axis=1)
        q = (states @ self.weights * taken).sum(axis=1)
        error = (q - target).reshape(len(batch), -1).mean(axis=1)
        self.clear_grad()
        self.gradient += states.T @ (taken * error[:, None]) / len(batch)
        self.step()

    def clear_grad(self):
        self.gradient[:] = 0

    def step(self):
        self.updates += 1
        self.mean += 0.1 * (self.gradient - self.mean)
        self.square += (self.gradient**2 - self.square) / min(self.updates, 1000)
        self.weights -= 0.03 * self.mean / (np.sqrt(self.square) + 1e-8)
"""
LOOP_FAULTS = {
    Cause.END_BOOTSTRAPS: ("None if true_end and not always_store_next else next_", "next_"),
    Cause.LIMIT_AS_END: (' and not info.get("TimeLimit.truncated", False)', ""),
    Cause.NOT_SYNCED: ("if step % TARGET_SYNC_STEPS == 0", "if False"),
    Cause.GAMMA_IGNORED: ("self.gamma * goes_on", "goes_on"),
    Cause.NO_EXPLORATION: ("random.random() < epsilon", "False"),
    Cause.SWAPPED: (
        "(state, action, reward, stored_next)",
        "(next_state, action, reward, None if true_end else state)",
    ),
}
PADDLE_FAULTS = LOOP_FAULTS | {
    Cause.BROADCAST: ("axis=1).squeeze(1)", "axis=1)"),
    Cause.NOT_CLEARED: ("self.optimizer.clear_grad()", "pass"),
    Cause.NOT_APPLIED: ("self.optimizer.step()", "pass"),
}
NUMPY_FAULTS = LOOP_FAULTS | {
    Cause.BROADCAST: ("(q - target)", "(q[:, None] - target)"),
    Cause.NOT_CLEARED: ("self.clear_grad()", "pass"),
    Cause.NOT_APPLIED: ("self.step()", "pass"),
    Cause.NO_BOOTSTRAP: ("[state is not None for", "[state is None for"),
    Cause.WRONG_SIGN: ("target = rewards +", "target = -np.array(rewards) +"),
    Cause.STOPS_EARLY: ("range(1, steps + 1)", "range(1, 10)"),
    Cause.LAST_OBS_LOST: (
        "        stored_next =",
        "        next_state = env.reset() if done else next_state\n        stored_next =",
    ),
}
# These share their symptom with a likelier fault, unless values tell them apart.
ON_A_LIST = {Cause.BROADCAST, Cause.NOT_CLEARED, Cause.NO_BOOTSTRAP, Cause.WRONG_SIGN}
ON_A_LIST |= {Cause.LAST_OBS_LOST}
FIVE_VALUES = [
    ("    state = env.reset()\n", "    state, _ = env.reset()\n"),
    ("env.reset() if done", "env.reset()[0] if done"),
    ("next_state, reward, done, info =", "next_state, reward, true_end, cut, _ ="),
    ('true_end = done and not info.get("TimeLimit.truncated", False)', "done = true_end or cut"),
]
SHOWS_VALUES = ("    return agent\n", "    return lambda state: state @ agent.weights\n")


def edited(source, *edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    Path("script.py").write_text(source, encoding="utf-8")
    return "script.py:train"


def example(*edits):
    return edited(EXAMPLE.read_text(encoding="utf-8"), *edits)


def twin(*edits):
    """The example's loop around the NumPy agent, which shows only its actions."""
    source = EXAMPLE.read_text(encoding="utf-8")
    settings = source[source.index("BATCH_SIZE") : source.index("def network")]
    settings = settings.replace("64", "32").replace("200", "50").replace("100", "40")
    loop = source[source.index("def train(") : source.index("def train_faulty")]
    imports = "import random\nfrom collections import deque\nfrom typing import Any\n"
    return edited(f"{imports}import numpy as np\n{settings}{NUMPY_AGENT}\n\n{loop}", *edits)


def check_twin(*edits, **options):
    return check(twin(*edits), steps=600, **options)


def assert_blames(report, cause):
    assert cause in report.causes, report
    assert len(report.causes) <= 4
    assert cause in ON_A_LIST or report.causes[0] is cause, report


def script(source):
    Path("script.py").write_text(textwrap.dedent(source), encoding="utf-8")
    return "script.py:train"


@pytest.mark.parametrize("probe", PROBES, ids=lambda probe: probe.name)
def test_the_right_values_are_those_of_the_environment(probe):
    """Q-learning with a step size of 1 is exact on these tasks."""
    env, q = ProbeEnv(probe, steps=3000, seed=1), np.zeros((8, 2))
    obs, _ = env.reset()
    for _ in range(3000):
        action = env.action_space.sample()
        following, reward, terminated, truncated, _ = env.step(action)
        q[obs.argmax(), action] = reward + probe.gamma * (following @ q).max() * (not terminated)
        obs = env.reset()[0] if terminated or truncated else following
    assert probe.value(probe.better) > probe.value(probe.worse)
    for choice, better in enumerate(env.better_actions):
        learned = (env.observation_of(choice) @ q)[[better, 1 - better]] - probe.offset(choice)
        assert learned == pytest.approx([probe.value(probe.better), probe.value(probe.worse)])


@pytest.mark.parametrize(("edits", "is_old"), [([], True), (FIVE_VALUES, False)])
def test_a_sound_loop_of_either_interface_passes(edits, is_old):
    report = check_twin(*edits)
    assert report.passed, report
    assert len(report.results) == len(PROBES)
    assert ("four-value" in report.subject) is is_old


@pytest.mark.parametrize("cause", NUMPY_FAULTS, ids=lambda cause: cause.name)
def test_actions_alone_point_to_the_fault(cause):
    assert_blames(check_twin(NUMPY_FAULTS[cause]), cause)


@pytest.mark.parametrize("cause", [Cause.BROADCAST, Cause.NOT_CLEARED, Cause.NOT_APPLIED])
def test_values_put_the_fault_first(cause):
    assert check_twin(NUMPY_FAULTS[cause], SHOWS_VALUES).causes[0] is cause


def test_the_report_shows_learned_values_beside_the_right_ones():
    report = check_twin(LOOP_FAULTS[Cause.GAMMA_IGNORED], SHOWS_VALUES)
    rows = [line.split() for line in report.failure.evidence.splitlines()[-6:]]
    for _, taken, right, *values in rows:
        order = [int(right), int(taken)]
        learned, correct = np.array(values, float).reshape(2, 2)[:, order]
        assert learned == pytest.approx([0.6, 1], abs=0.05)
        assert correct.tolist() == [0.6, 0.25]
    assert "FAILED  discount" in str(report)
    assert "time limit" not in str(report)
    assert not report


def test_a_loop_may_find_the_time_limit_by_counting():
    counts = (
        'done and not info.get("TimeLimit.truncated", False)',
        (
            "done and step - started < env._max_episode_steps == env.spec.max_episode_steps\n"
            "        started = step if done else started"
        ),
    )
    assert check_twin(
        counts, ("    state = env.reset()\n", "    state, started = env.reset(), 0\n")
    )


def test_a_five_value_loop_that_resets_only_at_a_true_end():
    report = check_twin(*FIVE_VALUES, ("true_end or cut", "true_end"))
    assert (report.failure.name, report.causes) == ("time limit", (Cause.NO_RESET,))
    assert "env.step(action)" in report.failure.evidence


@pytest.mark.parametrize(
    "slow_start",
    [("LEARNING_STARTS = 50", "LEARNING_STARTS = 2500"), ("SYNC_STEPS = 40", "SYNC_STEPS = 1700")],
)
def test_a_long_warm_up_or_rare_syncs_raise_no_alarm(slow_start):
    report = check(twin(slow_start, ("EVERY_STEPS = 2", "EVERY_STEPS = 4")), steps=400)
    assert report.passed, report


def test_a_check_repeats_and_leaves_the_global_generators_alone():
    before = random.getstate()
    first, again, other = (
        str(check_twin(NUMPY_FAULTS[Cause.SWAPPED], SHOWS_VALUES, seed=seed)) for seed in (1, 1, 2)
    )
    assert first == again != other
    assert random.getstate() == before


def solved(env):
    """Each state's better action, as a table of scores."""
    scores = np.zeros((8, 2))
    for choice, better in enumerate(env.better_actions):
        scores[env.observation_of(choice).argmax(), better] = 1
    return scores


def as_layer(scores):
    layer = sys.modules["paddle"].nn.Linear(8, 2)
    layer.weight.set_value(scores.astype("float32"))
    return layer


@pytest.mark.parametrize(
    "form",
    [
        as_layer,
        lambda scores: lambda obs: (obs @ scores).tolist(),
        lambda scores: lambda obs: np.array([(obs @ scores).argmax()]),
        lambda scores: lambda obs: np.random.choice(2, p=0.1 + 0.8 * obs @ scores),  # noqa: NPY002
        lambda scores: types.SimpleNamespace(
            predict=lambda obs, deterministic=False: (deterministic * (obs @ scores).argmax(), None)
        ),
    ],
    ids=["network", "list", "array", "drawn", "with_state"],
)
def test_each_form_of_policy_is_read(form):
    assert check(lambda e, n, g: form(solved(e)))
    assert not check(lambda e, n, g: form(1 - solved(e)))


def dqn_agent(obs_dim, act_dim, gamma, seed, algorithm=DQN):
    return pa.DQNAgent(algorithm(QNetwork(obs_dim, act_dim, (32,)), gamma, lr=3e-3), seed=seed)


def policy_agent(algorithm):
    def make_agent(env, gamma, seed):
        model = ActorCritic(env.observation_space.shape, env.action_space.n)
        return pa.PolicyAgent(algorithm(model, gamma), env, seed=seed)

    return make_agent


def run_of(algorithm):
    def train(env, steps, gamma, seed):
        with tempfile.TemporaryDirectory() as out:
            return pa.train(algorithm, env, steps=steps, gamma=gamma, seed=seed, out=out)

    return train


OWN = {"DQNAgent": dqn_agent, "A2C": policy_agent(A2C), "PPO": policy_agent(PPO)}
OWN |= {name: run_of(name) for name in ("dqn", "a2c", "ppo", "a3c")}


@pytest.mark.usefixtures("no_curve")
@pytest.mark.parametrize("name", ["DQNAgent", "ppo"])
def test_our_own_agents_pass(name):
    report = check(OWN[name], steps=1000)
    assert report.passed, report


def test_an_on_policy_agent_with_a_fixed_gamma_shows_its_probabilities_and_value():
    report = check(lambda env, gamma: policy_agent(A2C)(env, 0.99, 0), steps=1000)
    assert report.causes[0] is Cause.GAMMA_IGNORED
    assert "its probabilities  its value  best value" in report.failure.evidence


@pytest.mark.slow
@pytest.mark.usefixtures("no_curve")
@pytest.mark.parametrize("name", [*OWN, "example"])
def test_sound_code_passes_on_ten_seeds(name):
    reports = {seed: check(OWN.get(name, f"{EXAMPLE}:train"), seed=seed) for seed in TEN_SEEDS}
    assert not {seed: report for seed, report in reports.items() if not report.passed}


@pytest.mark.slow
def test_the_example_whose_loop_always_stores_a_next_state():
    report = check(f"{EXAMPLE}:train_faulty", seed=1000)
    assert (report.failure.name, report.causes) == ("true end", (Cause.END_BOOTSTRAPS,))


@pytest.mark.slow
@pytest.mark.parametrize("cause", list(PADDLE_FAULTS)[1:], ids=lambda cause: cause.name)
def test_each_fault_in_the_paddle_example(cause):
    report = check(example(PADDLE_FAULTS[cause]), seed=1000)
    print(report)
    assert_blames(report, cause)


def test_the_paddle_example_passes():
    report = check(f"{EXAMPLE}:train", steps=600)
    assert report.passed, report


@pytest.mark.parametrize("edits", [[], FIVE_VALUES], ids=["old", "new"])
def test_an_error_is_shown_with_the_users_frames_only(edits):
    report = check_twin(*edits, ("self.updates += 1", "self.update += 1"))
    assert report.causes == (Cause.RAISED,)
    text = report.failure.evidence
    assert [line.split()[-1] for line in text.splitlines() if "File" in line] == [
        "train", "learn", "step"
    ]  # fmt: skip
    assert "AttributeError: 'Agent' object has no attribute 'update'" in text.splitlines()[-1]


def test_an_error_before_the_first_step_is_not_hidden_by_the_other_interface():
    def new_loop(env, steps, gamma):
        obs, _ = env.reset()
        return obs[99]

    def old_loop(env, steps, gamma):
        return env.reset().reshape(3)

    assert "unpack" not in check(new_loop).failure.evidence
    assert "index 99 is out of bounds" in check(new_loop).failure.evidence
    assert "With the old one:" in check(old_loop).failure.evidence
    assert "cannot reshape" in check(old_loop).failure.evidence


def test_an_old_loop_gets_the_spaces_of_gym():
    gym = pytest.importorskip("gym")

    def train(env, steps, gamma):
        assert isinstance(env.action_space, gym.spaces.Discrete)
        env.seed(0)
        env.render(mode="human")
        scores = solved(env.unwrapped)
        return lambda obs: obs @ scores

    assert check(train)


def never_stops(env, steps, gamma):
    while True:
        env.reset()
        env.step(0)


@pytest.mark.parametrize(
    ("subject", "options", "words"),
    [
        ("missing.py:train", {}, "^There is no file"),
        (str(EXAMPLE), {}, "plain_dqn.py:NAME"),
        (f"{EXAMPLE}:trian", {}, "Did you mean 'train'"),
        (f"{EXAMPLE}:BATCH_SIZE", {}, "int object, not a function"),
        (f"{EXAMPLE}:Agent", {}, "Agent with no sample"),
        (f"{EXAMPLE}:train", {"steps": 0}, "steps must be a whole number"),
        ("CartPol-v1", {}, "Unknown environment"),
        ("battle/3m", {}, "team of agents"),
        (f"{ROOT / 'examples' / 'own_team_env.py'}:Switches", {}, "team of agents"),
        (lambda env, steps: None, {}, r"Write train\(env, steps, gamma\)"),
        (lambda env, steps, gamma, lr: None, {}, "every other parameter a default"),
        (lambda env, steps, gamma: None, {}, "returned None. Return the policy"),
        (lambda env, steps, gamma: lambda obs: "left", {}, "answered 'left'"),
        (lambda: "an agent", {}, r"make_agent\(env, gamma\)"),
        (never_stops, {"steps": 10}, "Stop the loop after"),
    ],
)
def test_misuse_names_the_fix(subject, options, words):
    with pytest.raises(pa.UserError, match=words):
        check(subject, **options)


def test_a_file_that_fails_to_import_is_misuse_with_its_traceback(capsys):
    assert cli.main(["check", script("x = 1\ny = x / 0\n")]) == 2
    errors = capsys.readouterr().err
    assert "y = x / 0" in errors
    assert errors.count('File "') == 1


def test_a_script_sees_no_arguments_of_ours_and_prints_only_when_asked(capsys):
    subject = script("""
        import argparse
        argparse.ArgumentParser().parse_args()

        def train(env, steps, gamma):
            print("episode 1")
            raise SystemExit("<gave up>")
    """)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", ["parl-agents", "check", subject])
        assert cli.main(["check", subject]) == 1
        assert "episode 1" not in capsys.readouterr().out
        assert cli.main(["check", subject, "--verbose"]) == 1
        assert "episode 1" in capsys.readouterr().out
    assert "SystemExit: &lt;gave up&gt;" in check(subject)._repr_html_()


def test_the_command_passes_a_numpy_script_without_loading_paddle():
    code = (
        "import sys; from parl_agents.cli import main; status = main(sys.argv[1:]); "
        "sys.exit(status or 'paddle' in sys.modules)"
    )
    result = python("-c", code, "check", twin(), "--steps", "600")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "All 6 probes passed." in result.stdout


class Walk(gymnasium.Env):
    """A random walk, with a true end far out and a time limit."""

    observation_space = spaces.Box(-6, 6, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.time = np.zeros(2, np.float32), 0
        return self.observe(), {}

    def step(self, action):
        self.place[action] += self.noise()
        self.time += 1
        return self.observe(), 0.0, *self.ends(abs(self.place).max() > 4, self.time == 40), {}

    def noise(self):
        return self.np_random.uniform(-1, 1)

    def observe(self):
        return self.place.copy()

    def ends(self, is_out, is_late):
        return is_out, is_late


def walk(**changes):
    return type("Changed", (Walk,), changes)


def limit_terminates(self, is_out, is_late):
    return is_out or is_late, False


def four_values(self, action):
    obs, reward, terminated, truncated, info = Walk.step(self, action)
    return obs, reward, terminated or truncated, info


def wears_out(self):
    self.wear = getattr(self, "wear", 0) + 1e-4
    return self.np_random.uniform(-1, 1) * (1 - self.wear)


@pytest.mark.parametrize(
    ("env", "name", "cause", "words"),
    [
        (walk(observe=lambda self: np.zeros(3)), "interface", Cause.INTERFACE, "shape (2,)"),
        (walk(ends=lambda *_: ()), "interface", Cause.INTERFACE, "Expected step()"),
        (walk(action_space=None), "interface", Cause.INTERFACE, "no action_space"),
        (walk(noise=lambda self: self.nosie), "interface", Cause.RAISED, "self.noise()"),
        (walk(observation_space=spaces.Box(-6, 1, (2,))), "spaces", Cause.OUT_OF_BOUNDS, "obs[0]"),
        (walk(noise=lambda self: random.uniform(-1, 1)), "seeding", Cause.UNSEEDED, "at step 1"),
        (walk(noise=wears_out), "seeding", Cause.STATE_SURVIVES, "at step 1"),
        (walk(ends=limit_terminates), "ends", Cause.LIMIT_TERMINATES, "exactly step 40"),
        (walk(step=four_values), "ends", Cause.LIMIT_TERMINATES, "exactly step 40"),
    ],
)
def test_a_faulty_environment(env, name, cause, words):
    report = check(env)
    assert (report.failure.name, report.causes) == (name, (cause,))
    assert words in " ".join(report.failure.evidence.split())


@pytest.mark.parametrize(
    "env",
    [
        Walk(),
        lambda: pa.FourValueEnv(Walk),
        walk(ends=limit_terminates, observe=lambda self: np.array([self.time / 40, 0])),
        walk(
            ends=limit_terminates,
            observation_space=spaces.Box(0, 1, (41,)),
            observe=lambda self: np.eye(41)[self.time],
        ),
        f"{ROOT / 'examples' / 'own_parts.py'}:Fetch",
        *("CartPole-v1", "Pendulum-v1", "Blackjack-v1", "Taxi-v4"),
    ],
)
def test_a_sound_environment_passes(env):
    report = check(env, steps=1000)
    assert report.passed, report
    assert "Note" not in str(report)


@pytest.mark.parametrize(
    ("env", "words"),
    [
        (walk(observe=lambda self: self.place), "overwrites the observation"),
        (walk(ends=lambda *_: (False, False), noise=lambda _: 0), "No episode ended in 2,000"),
    ],
)
def test_a_doubtful_environment_passes_with_a_note(env, words):
    report = check(env)
    assert report.passed
    assert words in str(report)


def test_a_program_reads_its_settings_but_cannot_save_over_the_users_model():
    Path("saved").mkdir()
    Path("saved/model.txt").write_text("trained for a week", "utf-8")
    Path("settings.txt").write_text("0", "utf-8")
    seen = []

    def train(env, steps, gamma):
        seen.append(int(Path("settings.txt").read_text("utf-8")))
        Path("saved/model.txt").write_text("a probe's", "utf-8")
        return lambda obs: 0

    assert not check(train, steps=5).passed
    assert set(seen) == {0}
    assert Path("saved/model.txt").read_text("utf-8") == "trained for a week"
