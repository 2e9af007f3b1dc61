"""The compiled path is never silently wrong: it does what eager Paddle does, or steps aside."""

import copy
import itertools
import types

import numpy as np
import paddle
import pytest
from conftest import needs_compiler, quick_train, random_steps
from paddle import nn
from paddle.nn import functional as F
from tasks import Walk

from parl_agents import DQNAgent, ReplayBuffer
from parl_agents.algorithms import DQN
from parl_agents.compile import operators
from parl_agents.compile.function import MAX_SHAPES
from parl_agents.models import Model, QNetwork

pytestmark = needs_compiler
SCALE = 1.0


class Net(Model):
    """Two layers with any function, or layer, between them."""

    def __init__(self, between=F.relu):
        super().__init__()
        self.first, self.between, self.last = nn.Linear(4, 8), between, nn.Linear(8, 2)

    def forward(self, obs):
        return self.last(self.between(self.first(obs)))


class Twins:
    """A compiled agent and an eager one, compared one update at a time from the same state."""

    def __init__(self, make_model=Net, algorithm=DQN, **options):
        # A large epsilon keeps Adam from blowing rounding up where a gradient is all but zero.
        self.agents = self.fast, self.slow = [
            DQNAgent(algorithm(make_model(), lr=1e-2, adam_eps=1e-3, **options), compile=on)
            for on in (True, False)
        ]
        self.rng = np.random.default_rng(0)

    def each(self, change):
        for agent in self.agents:
            change(agent)

    def check(self, backend="compiled", steps=None, learn=None):
        self.slow.load_state_dict(self.fast.state_dict())
        steps = steps or random_steps(self.rng)
        losses = []
        for agent in self.agents:
            paddle.seed(agent.alg.updates)
            losses.append(learn(agent) if learn else agent.learn(*steps))
        assert (self.fast.backend, self.slow.backend) == (backend, "eager")
        assert losses[0] == pytest.approx(losses[1], rel=1e-5, abs=1e-5)
        fast, slow = (agent.state_dict()["layers"] for agent in self.agents)
        for layer in fast:
            for name in fast[layer]:
                np.testing.assert_allclose(fast[layer][name], slow[layer][name], rtol=0, atol=1e-5)


@pytest.mark.parametrize(
    "options",
    [{}, {"double": False, "td_loss": "squared"}, {"target_tau": 0.1}, {"max_grad_norm": 0.05}],
)
def test_one_update_equals_eager_at_many_points_of_a_run(options):
    twins = Twins(lambda: QNetwork(4, 2), target_sync_updates=7, **options)
    for _ in range(15):
        twins.check()
        for _ in range(20):
            twins.fast.learn(*random_steps(twins.rng))


@pytest.mark.parametrize(
    "switches",
    list(itertools.product([False, True], repeat=6)),
    ids=lambda s: "".join(map(str, map(int, s))),
)
def test_each_feed_forward_combination_is_compiled_and_equals_eager(switches):
    double, dueling, prioritized, n_step, noisy, quantiles = switches
    twins = Twins(
        lambda: QNetwork(4, 2, [8], dueling=dueling, noisy=noisy, quantiles=5 * quantiles),
        double=double,
    )
    steps = random_steps(twins.rng, rows=60)

    def learn(agent):
        replay = ReplayBuffer(200, n_step=1 + 2 * n_step, prioritized=prioritized, seed=0)
        obs, action, reward, _, terminated = steps
        for step in zip(obs, action, reward, obs[1:], terminated, strict=False):
            replay.append(*step)
        return agent.learn_from(replay, 16, updates=2)

    twins.check(learn=learn)


def test_a_convolutional_network_is_compiled_and_equals_eager():
    twins = Twins(lambda: QNetwork((2, 38, 41), 2, [8]))
    obs, next_obs = twins.rng.random((2, 4, 2, 38, 41), np.float32)
    twins.check(steps=(obs, [0, 1, 1, 0], [1, 0, 2, 0], next_obs, [0, 0, 1, 0]))


class Tunable(DQN):
    weight_in_class = 1.0

    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.alpha, self.flip, self.table = 1.0, False, {"a": [1.0]}
        self.nested, self.array = types.SimpleNamespace(x=1.0), np.ones(1, np.float32)
        self.tensor = paddle.ones([1])

    def loss(self, batch):
        loss, outputs = super().loss(batch)
        loss = loss * self.alpha * self.gamma * SCALE * self.weight_in_class * self.table["a"][-1]
        loss = loss * self.nested.x * float(self.array[0]) * self.tensor.sum()
        return -loss if self.flip else loss, outputs


def swap_layer(agent):
    agent.alg.model.between = nn.Tanh()


def freeze(agent):
    agent.alg.model.first.weight.stop_gradient = True


CHANGES = {
    "lr": lambda agent: setattr(agent.alg, "lr", 0.2),
    "gamma": lambda agent: setattr(agent.alg, "gamma", 0.3),
    "double": lambda agent: setattr(agent.alg, "double", False),
    "clipping": lambda agent: setattr(agent.alg.optimizer, "max_grad_norm", 1e-3),
    "own number": lambda agent: setattr(agent.alg, "alpha", 3.0),
    "own flag": lambda agent: setattr(agent.alg, "flip", True),
    "shadowed class attribute": lambda agent: setattr(agent.alg, "weight_in_class", 3.0),
    "list in a dict": lambda agent: agent.alg.table["a"].append(3.0),
    "nested object": lambda agent: setattr(agent.alg.nested, "x", 3.0),
    "array in place": lambda agent: agent.alg.array.fill(3),
    "tensor in place": lambda agent: agent.alg.tensor.fill_(3),
    "tensor replaced": lambda agent: setattr(agent.alg, "tensor", paddle.full([2], 3.0)),
    "layer replaced": swap_layer,
    "layer frozen": freeze,
    "hook": lambda agent: agent.alg.model.last.register_forward_post_hook(lambda _, x, y: y * 2),
    "set_weights": lambda agent: agent.set_weights(
        {k: v * 2 for k, v in agent.get_weights().items()}
    ),
    "restore": lambda agent: agent.restore("start"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_takes_effect(name):
    twins = Twins(algorithm=Tunable)
    twins.fast.save("start")
    obs = np.ones(4)
    for _ in range(3):
        twins.check()
    twins.fast.predict(obs)
    twins.each(CHANGES[name])
    twins.check()
    np.testing.assert_allclose(twins.fast.q_values(obs), twins.slow.q_values(obs), atol=1e-4)


def test_a_number_that_keeps_changing_becomes_an_input(monkeypatch):
    twins = Twins(algorithm=Tunable)
    for step in range(20):
        monkeypatch.setitem(globals(), "SCALE", 1 + step / 7)
        twins.check()


def test_a_closure_is_watched():
    slope = 1.0
    twins = Twins(lambda: Net(lambda x: x * slope))
    twins.check()
    slope = -2.0
    twins.check()


def test_other_batch_sizes_are_compiled_up_to_a_bound(capsys):
    twins = Twins()
    for rows in range(1, MAX_SHAPES + 1):
        twins.check(steps=random_steps(twins.rng, rows))
    twins.check("eager", steps=random_steps(twins.rng, 99))
    twins.check(steps=random_steps(twins.rng, 3))
    assert capsys.readouterr().err.count("batch shapes") == 1


@pytest.mark.parametrize(
    ("layer", "reason"), [(nn.Dropout, "dropout"), (lambda: nn.BatchNorm1D(8), "batch norm")]
)
def test_train_and_eval_modes_act_as_they_do_eagerly(layer, reason, capsys):
    twins = Twins(lambda: Net(layer()))
    for _ in range(2):
        twins.each(DQNAgent.train)
        twins.check("eager")
        twins.each(DQNAgent.eval)
        twins.check("compiled")
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line


def lose_gradient(after):
    def between(x):
        y = after(x)
        y.stop_gradient = True
        return x * y.sum()

    return between


@pytest.mark.parametrize("after", [paddle.mean, lambda x: x.unsqueeze(0), F.relu, F.softmax])
def test_stop_gradient_holds(after):
    Twins(lambda: Net(lose_gradient(after))).check()


@pytest.mark.parametrize(("activation", "bias"), [(F.relu, 0.0), (F.elu, 100.0)])
def test_relu_at_zero_and_elu_far_out(activation, bias):
    twins = Twins(lambda: Net(activation))
    twins.fast.alg.model.first.bias.set_value(np.full(8, bias, np.float32))
    obs, *rest = random_steps(twins.rng)
    twins.check(steps=(obs * 0, *rest))


@pytest.mark.parametrize(
    ("between", "reason"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branch on data"),
        (lambda x: x * float(x.mean()), "branch on data"),
        (lambda x: x * x.numpy().std(), "branch on data"),
        (lambda x: x + paddle.randn(x.shape), "random"),
        (lambda x: x.cumsum(1), "the operator cumsum"),
        (lambda x: x.sum().backward(retain_graph=True) or x, "backward"),
    ],
)
def test_what_cannot_be_traced_runs_eagerly_and_says_why(between, reason, capsys):
    twins = Twins(lambda: Net(between))
    twins.check("eager")
    twins.check("eager")
    (line,) = capsys.readouterr().err.splitlines()
    assert reason in line


def test_a_counter_moves_once_for_each_update(capsys):
    class Counting(DQN):
        calls = 0

        def loss(self, batch):
            self.calls += 1
            seen.append(1)
            return super().loss(batch)

    seen = []
    agent = DQNAgent(Counting(Net()))
    for _ in range(3):
        agent.learn(*random_steps(np.random.default_rng(0)))
    assert (agent.alg.calls, len(seen), agent.backend) == (3, 3, "eager")
    assert "writes to" in capsys.readouterr().err


@pytest.mark.parametrize("source", [np.random, np.random.default_rng(0)])
def test_a_numpy_draw_is_not_frozen_even_if_it_rarely_matters(source):
    agent = DQNAgent(DQN(Net(lambda x: -x if source.random() < 1e-9 else x)))
    agent.learn(*random_steps(np.random.default_rng(0)))
    assert agent.backend == "eager"


def test_a_loss_that_reads_the_update_count_sees_it_move():
    class Fading(DQN):
        def loss(self, batch):
            loss, outputs = super().loss(batch)
            return loss / (1 + self.updates), outputs

    twins = Twins(algorithm=Fading)
    for _ in range(12):
        twins.check()

    def learn_a_round(agent):
        replay = ReplayBuffer(100, seed=0)
        replay.append([1, 2, 3, 4], 0, 5.0, [0, 0, 0, 0], True)
        return agent.learn_from(replay, 8, updates=3)

    twins.check(learn=learn_a_round)


def test_a_wrong_translation_is_caught_on_the_first_batch(monkeypatch, capsys):
    monkeypatch.setitem(operators.RULES, "huber_loss_grad", lambda op, residual, g: [g, g])
    Twins().check("eager")
    assert "another result" in capsys.readouterr().err


def test_code_with_no_source_file_is_compiled():
    namespace = {"F": F}
    exec("def between(x):\n    return F.tanh(x).reshape([x.shape[0], -1])", namespace)
    Twins(lambda: Net(namespace["between"])).check()


@pytest.mark.usefixtures("no_curve")
def test_recurrent_learning_is_eager_and_its_acting_is_compiled():
    run = quick_train(Walk, recurrent=True, steps=200)
    assert (run.summary["backend"], run.agent._policy.compiled) == ("eager", True)


def test_a_gradient_hook_is_never_skipped():
    twins = Twins()
    twins.check()
    twins.each(lambda agent: agent.alg.model.last.bias.register_hook(lambda grad: -grad))
    twins.check("eager")


def test_a_changing_number_looked_up_in_a_set_is_not_missed():
    class Dipping(DQN):
        def loss(self, batch):
            loss, outputs = super().loss(batch)
            return loss * (0.1 if self.updates in {3, 4} else 1), outputs

    twins = Twins(algorithm=Dipping)
    for _ in range(6):
        twins.check()


def test_an_in_place_operator_runs_eagerly_even_if_it_does_nothing_at_first():
    def between(x):
        alias = x.reshape([-1, 8])
        x.add_((x > 99).astype("float32"))
        return alias

    Twins(lambda: Net(between)).check("eager")


def test_a_method_replaced_on_the_class_takes_effect():
    class Patched(DQN):
        def factor(self):
            return 1.0

        def loss(self, batch):
            loss, _ = super().loss(batch)
            return loss * self.factor(), {"factor": self.factor()}

    twins = Twins(algorithm=Patched)
    twins.check()
    Patched.factor = lambda self: 7.0
    twins.check()


def test_a_copy_of_an_agent_learns_on_its_own():
    first, steps = DQNAgent(DQN(Net(), target_tau=0.5)), random_steps(np.random.default_rng(0))
    first.learn(*steps)
    second = copy.deepcopy(first)
    losses = [[agent.learn(*steps) for _ in range(3)] for agent in (first, second)]
    assert losses[0] == losses[1]
