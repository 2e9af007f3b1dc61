"""PARL's classes and methods, and a user's own Model and Algorithm."""

import re
import shlex
import sys
from pathlib import Path

import numpy as np
import paddle
import pytest
from conftest import COMPILED, QUICK, ROOT, metrics, quick_train, random_steps, same, succeed
from gymnasium import spaces
from paddle import nn
from paddle.nn import functional as F
from tasks import ZERO, Guess, PaysOne, Tempting, guess_from

import parl_agents as pa
from parl_agents import DQNAgent, parl
from parl_agents.algorithms import DQN
from parl_agents.cli import main
from parl_agents.models import QNetwork

pytestmark = pytest.mark.usefixtures("no_curve")


class ParlNet(parl.Model):
    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.first, self.last = nn.Linear(obs_dim, 16), nn.Linear(16, act_dim)

    def forward(self, obs):
        return self.last(F.relu(self.first(obs)))


class OwnLoss(DQN):
    def loss(self, batch):
        q = (self.model(batch.obs) * F.one_hot(batch.action, 2)).sum(axis=1)
        target = batch.reward + batch.discount * self.target_model(batch.next_obs).max(axis=1)
        return F.mse_loss(q, target.detach()), {"largest_q": q.max()}


class OwnLearn(DQN):
    def learn(self, obs, action, reward, next_obs, terminal):
        q = paddle.take_along_axis(self.model(obs), action, axis=1)
        with paddle.no_grad():
            target = reward + (1 - terminal) * self.gamma * self.target_model(next_obs).max(
                1, keepdim=True
            )
        loss = F.mse_loss(q, target)
        self.optimizer.clear_grad()
        loss.backward()
        self.optimizer.step()
        return loss


def test_the_layers_are_parls_and_its_methods_work():
    first, second = (DQNAgent(DQN(QNetwork(4, 2))) for _ in range(2))
    for ours, theirs in [
        (first, parl.Agent),
        (first.alg, parl.Algorithm),
        (first.alg.model, parl.Model),
    ]:
        assert isinstance(ours, theirs)
    mine, others = first.get_weights(), second.get_weights()
    first.alg.model.sync_weights_to(second.alg.model, decay=0.75)
    np.testing.assert_allclose(
        second.get_weights()["head.bias"],
        0.25 * mine["head.bias"] + 0.75 * others["head.bias"],
        atol=1e-7,
    )
    second.set_weights(mine)
    assert same(second.q_values(np.ones(4)), first.q_values(np.ones(4)))
    first.learn(*random_steps(np.random.default_rng(0)))
    assert not same(mine, first.get_weights())  # A copy, not a view.


def test_restore_into_a_rebuilt_agent_brings_the_optimiser_back():
    rng, first = np.random.default_rng(0), DQNAgent(DQN(QNetwork(4, 2)))
    for _ in range(5):
        first.learn(*random_steps(rng))
    first.save("folder/agent.ckpt")
    second = DQNAgent(DQN(QNetwork(4, 2)))
    second.restore("folder/agent.ckpt")
    steps = random_steps(rng)
    assert first.learn(*steps) == second.learn(*steps)
    assert same(first.state_dict(), second.state_dict())

    paddle.save(first.alg.model.state_dict(), "pickled")
    with pytest.raises(pa.UserError, match="not a parl-agents file"):
        second.restore("pickled")


def test_save_inference_model():
    agent, obs = (
        DQNAgent(DQN(QNetwork(4, 2, dueling=True))),
        np.float32([[1, 2, 3, 4], [0, 1, 0, 1]]),
    )
    agent.save_inference_model("inference", [[None, 4]], ["float32"])
    np.testing.assert_allclose(
        paddle.jit.load("inference")(paddle.to_tensor(obs)).numpy(), agent.q_values(obs), atol=1e-6
    )
    agent.learn(*random_steps(np.random.default_rng(0)))
    assert agent.backend == COMPILED


@pytest.mark.parametrize(("algorithm", "backend"), [(OwnLoss, COMPILED), (OwnLearn, "eager")])
def test_own_model_and_algorithm_train_and_load(algorithm, backend):
    run = quick_train(
        PaysOne, algorithm, model=ParlNet, gamma=0.5, lr=0.02, steps=2000, epsilon_end=1
    )
    assert run.summary["backend"] == backend
    assert run.agent.q_values(ZERO) == pytest.approx([2, 2], rel=0.03)
    assert ("largest_q" in metrics(run.path)[-1]) == (algorithm is OwnLoss)
    with pytest.raises(pa.UserError, match=r"--algorithm \S+:Own\w+ --model \S+:ParlNet"):
        pa.load(run.path)
    assert same(
        pa.load(run.path, model=ParlNet, algorithm=algorithm).get_weights(), run.agent.get_weights()
    )


def test_a_model_object_is_trained_in_place():
    model = ParlNet(1, 2)
    run = quick_train(Guess, model=model, lr=0.01)
    assert (run.agent.alg.model is model, run.summary["eval_return"]) == (True, 1)


class Unreduced(DQN):
    def loss(self, batch):
        return batch.reward, {}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": ParlNet, "dueling": True}, "does not take `dueling`"),
        ({"model": ParlNet, "preset": "rainbow"}, "does not take"),
        ({"model": lambda size, actions: ParlNet(size, 7)}, r"\[batch, 2\].*\[1, 7\]"),
        ({"model": lambda size, actions: ParlNet(9, actions)}, "fails on a batch"),
        ({"model": lambda a, b, c: None}, "Cannot build"),
        ({"algorithm": OwnLearn, "n_step": 3}, r"override loss\(\)"),
        ({"algorithm": OwnLearn, "env": Tempting}, r"Override loss\(\)"),
        ({"algorithm": OwnLoss, "prioritized": True}, "td_error"),
        ({"algorithm": Unreduced}, "one number"),
        ({"algorithm": ParlNet}, "subclass of"),
    ],
)
def test_parts_that_do_not_fit_are_refused_before_anything_is_written(options, message):
    with pytest.raises(pa.UserError, match=message):
        quick_train(**{"env": Guess} | options)
    assert not list(Path().iterdir())


@pytest.mark.parametrize("compile", [True, False])
def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_checkpoint(compile):
    class Exploding(DQN):
        def loss(self, batch):
            loss, outputs = super().loss(batch)
            return loss / (loss * 0 + 50 - self.updates), outputs

    with pytest.raises(pa.UserError, match="loss became inf at update 51"):
        quick_train(Guess, Exploding, out="a", checkpoint_every_steps=100, compile=compile)
    agent = pa.load("a", algorithm=Exploding)
    assert agent.steps == 300
    assert np.isfinite(agent.q_values(ZERO)).all()


@pytest.mark.parametrize("compile", [True, False])
def test_learn_checks_its_batch_and_a_bad_one_costs_nothing(compile):
    agent = DQNAgent(DQN(QNetwork(4, 2)), compile=compile)
    obs, action, reward, next_obs, terminated = steps = random_steps(np.random.default_rng(0))
    agent.learn(*steps)
    before = agent.get_weights()
    for bad, message in [
        ((obs, action, reward[:1], next_obs, terminated), "one row for each step"),
        ((obs, action - 1, reward, next_obs, terminated), "from 0 to 1"),
        ((obs, action + 1, reward, next_obs, terminated), "from 0 to 1"),
        ((obs, action, reward * np.nan, next_obs, terminated), "`reward` holds NaN"),
    ]:
        with pytest.raises(pa.UserError, match=message):
            agent.learn(*bad)
    assert same(agent.get_weights(), before)
    assert np.isfinite([agent.learn(*steps) for _ in range(2)]).all()


def test_columns_of_shape_b_1_mean_the_same_as_b():
    first, second = (DQNAgent(DQN(QNetwork(4, 2))) for _ in range(2))
    second.load_state_dict(first.state_dict())
    obs, action, reward, next_obs, terminated = steps = random_steps(np.random.default_rng(0))
    columns = action[:, None], reward[:, None], next_obs, terminated[:, None].astype(float)
    assert first.learn(*steps) == second.learn(obs, *columns)


QUIET_IMPORT = """
import multiprocessing, sys

def load():
    events = []
    watched = ("os.fork", "os.posix_spawn", "socket.connect", "socket.bind", "subprocess.Popen")
    sys.addaudithook(lambda name, _: events.append(name) if name in watched else None)
    from parl_agents import parl
    assert "paddle" not in sys.modules and not events, events
    import parl_agents.paddle_setup
    events.clear()  # Paddle's own import asks the system about its processor.
    from parl_agents import DQNAgent
    assert issubclass(DQNAgent, parl.Agent) and not events, events
    assert not multiprocessing.active_children()

if __name__ == "__main__":
    child = multiprocessing.get_context("spawn").Process(target=load)
    child.start()
    child.join()
    sys.exit(child.exitcode)
"""


def test_importing_is_silent_starts_nothing_and_works_under_spawn():
    Path("spawning.py").write_text(QUIET_IMPORT)
    result = succeed("spawning.py")
    assert result.stdout + result.stderr == ""


def test_a_program_on_parls_own_classes_runs():
    program = """
import gym, numpy as np, paddle
from parl_agents import parl
from parl.algorithms import DQN
from parl.env import CompatWrapper
from parl.utils import calc_discount_sum_rewards

class Net(parl.Model):
    def __init__(self):
        super().__init__()
        self.layer = paddle.nn.Linear(4, 2)
    def forward(self, obs):
        return self.layer(obs)

paddle.seed(0)
env = CompatWrapper(gym.make("CartPole-v1"))
env.seed(0)
env.reset()
obs, one = paddle.to_tensor(env.step(0)[0][None]), paddle.ones([1, 1])
algorithm = DQN(Net(), gamma=0.9, lr=0.01)
losses = [float(algorithm.learn(obs, one.astype("int32"), one, obs, one)) for _ in range(600)]
print(losses[-1] < 1e-4, calc_discount_sum_rewards([1, 1], 0.5).tolist())
"""
    assert succeed("-c", program).stdout.strip() == "True [1.5, 1.0]"


def test_training_works_without_parl():
    program = f"""
import sys, parl_agents.parl_seam as seam, parl_agents as pa
seam.SUPPORTED_VERSION = "absent"
sys.path.append({str(ROOT / "tests")!r})
run = pa.train("dqn", "tasks:Guess", **{QUICK})
print(run.summary["eval_return"], pa.load(run.path).predict([1]), "parl" in sys.modules)
"""
    assert succeed("-c", program).stdout.split() == ["1.0", "1", "False"]


def test_one_observation_and_a_batch_are_told_apart_for_any_model():
    agent, batch = DQNAgent(DQN(ParlNet(4, 3))), np.random.default_rng(0).normal(size=(32, 4)) * 9
    expected = agent.alg.model(paddle.to_tensor(batch, "float32")).argmax(axis=1).tolist()
    assert len(set(expected)) > 1
    assert agent.predict(batch).tolist() == [agent.predict(obs) for obs in batch] == expected
    assert [agent.predict(obs[None]).item() for obs in batch] == expected
    image_agent = DQNAgent(DQN(QNetwork((2, 6, 6), 3)))
    assert image_agent.q_values(np.zeros((2, 6, 6))).shape == (3,)
    for wrong in (np.zeros(5), (np.zeros(4), {})):
        with pytest.raises(pa.UserError):
            agent.predict(wrong)


def test_a_hand_written_loop_masks_its_targets():
    agent, replay = (
        DQNAgent(DQN(QNetwork(1, 2), gamma=0.5, lr=0.01, target_tau=0.2)),
        pa.ReplayBuffer(100, seed=0),
    )
    replay.append([0], 0, 1.0, [0], False, True, next_mask=[1, 0])
    replay.append([0], 1, 10.0, [0], True, next_mask=[1, 1])
    for _ in range(600):
        agent.learn(*replay.sample_batch(16))
    assert agent.q_values([0]) == pytest.approx([2, 10], rel=0.1)  # Unmasked, the first is 6.


def test_a_loaded_agent_learns_on_in_a_hand_written_loop():
    space = spaces.Tuple([spaces.Discrete(3), spaces.Box(0, 99, (1,))])
    run = quick_train(guess_from(space, [0, [1]], [1, [1]]), normalize_observations=True, steps=50)
    agent, obs = pa.load(run.path), [2, [50]]
    agent.learn([obs], [1], [1.0], [obs], [True])
    assert agent.get_weights()["preprocess/normalizers.1.shift"] == 50
    assert agent.predict(obs) in (0, 1)


def test_tutorial_habits_in_a_model_are_not_taken_for_switches():
    class Tutorial(ParlNet):
        def __init__(self, state_size, action_size, hidden=64, **unused):
            super().__init__(state_size, action_size)
            self.state_size, self.width = state_size, hidden

    run = quick_train(Guess, model=Tutorial, lr=0.01)
    assert (run.summary["eval_return"], run.agent.alg.model.width) == (1, 64)
    with pytest.raises(pa.UserError, match="does not take"):
        quick_train(Guess, model=Tutorial, noisy=True)


def test_an_algorithms_own_settings_are_used_and_recorded():
    class Fixed(DQN):
        def __init__(self, model):
            super().__init__(model, gamma=0.5, lr=1e-5)

    run = quick_train("MountainCar-v0", Fixed, steps=200, eval_episodes=0)
    assert (run.agent.alg.lr, run.config.lr, run.config.gamma, run.config.td_loss) == (
        1e-5,
        1e-5,
        0.5,
        "huber",
    )
    assert pa.train(Fixed, config=run.path / "config.yaml").config == run.config


def test_restore_keeps_constructor_settings_and_names_what_it_leaves_out(capsys):
    class Keeping(DQN):
        def __init__(self, model, alpha):
            super().__init__(model)
            self.alpha, self.total, self.history = alpha, np.float32(0), []

    first, second = (DQNAgent(Keeping(ParlNet(4, 2), alpha)) for alpha in (0.1, 5))
    first.alg.total += np.float32(0.1)
    first.alg.history.append(1)
    first.save("agent")
    second.restore("agent")
    assert (second.alg.alpha, repr(second.alg.total)) == (5, repr(np.float32(0.1)))
    assert "algorithm/history" in capsys.readouterr().err


def test_the_examples_of_the_page_on_extending_run(monkeypatch, capsys):
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    env, model, algorithm, training, loop = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    (commands,) = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    Path("mine.py").write_text(env + model + algorithm, "utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    for command in commands.splitlines():
        assert main(shlex.split(command)[1:]) == 0
    assert "Mean return 1.00" in capsys.readouterr().out
    assert float(metrics("runs/mine")[-1]["penalty"]) > 0
    exec(training + loop, {})
    del sys.modules["mine"]
    assert capsys.readouterr().out == "1.0\n"
