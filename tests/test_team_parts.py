"""A user's own agent network, mixer and learner, and the mistakes that are refused."""

import os

import numpy as np
import paddle
import pytest
from conftest import ROOT, metrics, same
from paddle import nn
from team_tasks import quick

import parl_agents as pa
from parl_agents.algorithms import QMIX
from parl_agents.cli import main
from parl_agents.models import AgentNetwork, JointValue, Model, QMixer, QNetwork

pytestmark = pytest.mark.usefixtures("no_curve")
OWN = ROOT / "examples" / "own_mixer.py"


class Plain(Model):
    def __init__(self, inputs, n_actions):
        super().__init__()
        self.layer = nn.Linear(inputs, n_actions)

    def forward(self, inputs):
        return self.layer(inputs)


class Elman(Model):
    memory_size = 6

    def __init__(self, inputs, n_actions):
        super().__init__()
        self.cell, self.head = nn.SimpleRNNCell(inputs, 6), nn.Linear(6, n_actions)

    def forward(self, inputs, memory):
        memory, _ = self.cell(inputs, memory)
        return self.head(memory), memory


@pytest.mark.parametrize("algorithm", ["qtran", "coma"])
@pytest.mark.parametrize("model", [Plain, Elman])
def test_an_own_agent_network_is_learned(algorithm, model):
    before = quick(algorithm, model=model, steps=1, batch_size=8).agent.get_weights()
    after = quick(algorithm, model=model, out="run").agent.get_weights()
    assert not any(np.array_equal(before[name], after[name]) for name in before)
    assert same(pa.load("run", model=model).get_weights(), after)


def test_model_objects_with_recurrent_layers_can_be_passed():
    model, mixer = AgentNetwork(33, 9, [8]), QMixer(3, 48)
    assert quick(model=model, mixer=mixer).agent.alg.mixer is mixer
    model = QNetwork(4, 2, [8], recurrent=True)
    assert pa.train("dqn", model=model, steps=20, eval_episodes=0).agent.alg.model is model


def test_an_own_mixer_and_learner_plug_in_and_are_asked_for_again():
    own = {"algorithm": f"{OWN}:CautiousQMIX", "mixer": f"{OWN}:WeightedSum"}
    run = quick(**own, out="run", mixing_size=5)
    assert run.agent.alg.mixer.layers[0].weight.shape == [48, 5]
    assert "penalty" in metrics("run")[-1]
    with pytest.raises(pa.UserError, match=r"--algorithm \S+CautiousQMIX --mixer \S+WeightedSum"):
        pa.load("run")
    again = [word for name, part in own.items() for word in (f"--{name}", part)]
    assert main(["train", "qmix", "--resume", "run", "--steps", "900", *again]) == 0
    copied = pa.train(config="run/config.yaml", steps=100)
    assert type(copied.agent.alg).__name__ == "CautiousQMIX"


def test_init_takes_the_networks_also_from_another_learner():
    first = quick("vdn", out="first").agent
    second = quick("qmix", init="first", steps=1, batch_size=8).agent
    assert same(first.get_weights(), second.get_weights())
    assert same(second.alg.target_model.get_weights(), first.alg.model.get_weights())
    quick("qmix", out="second", steps=1)
    assert quick("qtran", init="second", steps=1).summary["steps"]
    with pytest.raises(pa.UserError, match="need obs_last_action to be False"):
        quick(init="second", obs_last_action=True)


class NoRate(QMIX):
    def __init__(self, model, mixer):
        super().__init__(model, mixer, gamma=0.5, lr=0.02)


class WithPaddleAdam(QMIX):
    """It also learns a layer of its own, takes two backward passes, and returns the bare loss."""

    def __init__(self, model, mixer, **settings):
        super().__init__(model, mixer, **settings | {"target_tau": 0.1})
        self.extra = nn.Linear(48, 1)
        weights = model.parameters() + mixer.parameters() + self.extra.parameters()
        self.optimizer = paddle.optimizer.Adam(0.02, parameters=weights)

    def learn(self, columns):
        batch = self.prepare(columns)
        loss, _ = self.loss(batch)
        self.optimizer.clear_grad()
        loss.backward(retain_graph=True)
        (loss + self.extra(batch.state).square().mean()).backward()
        self.optimizer.step()
        return loss


class Probing(QMIX):
    def __init__(self, model, mixer, lr):
        super().__init__(model, mixer, lr=lr, target_tau=0.1)

    def loss(self, batch):
        loss, _ = super().loss(batch)
        (slope,) = paddle.grad(loss, [self.model.head.weight], retain_graph=True)
        return loss, {"slope": slope.abs()}


def test_an_own_learner_keeps_its_optimiser_and_resumes_exactly():
    whole = quick(WithPaddleAdam, out="whole")
    assert whole.agent.alg.lr == whole.config.lr == 0.02
    assert whole.config.max_grad_norm is None
    quick(WithPaddleAdam, out="parts", steps=300)
    resumed = pa.train(WithPaddleAdam, resume="parts", steps=600)
    assert same(whole.agent.state_dict(), resumed.agent.state_dict())


def test_an_own_loss_may_take_a_part_of_the_gradient_of_a_large_batch():
    run = quick(Probing, batch_size=16)
    assert float(metrics(run.path)[-1]["slope"]) > 0
    assert (run.config.target_tau, run.config.target_sync_episodes) == (0.1, None)


def test_a_column_from_qtrans_mixer_is_the_same_as_a_vector():
    class Columns(JointValue):
        def forward(self, *inputs):
            return super().forward(*inputs).unsqueeze(1)

        def state_value(self, state):
            return super().state_value(state).unsqueeze(1)

    plain, columns = (quick("qtran", mixer=kind).agent for kind in (JointValue, Columns))
    assert same(plain.get_weights(), columns.get_weights())


class PerAgent(Model):
    def __init__(self, n_agents, state_size):
        super().__init__()

    def forward(self, q, state):
        return q.sum(axis=0)


def test_the_run_records_what_an_own_learner_really_does():
    config = quick(NoRate).config
    assert (config.gamma, config.lr, config.td_lambda) == (0.5, 0.02, 0)


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("vdn", {"mixing_size": 8}, "Unknown setting 'mixing_size'"),
        ("vdn", {"mixer": QMixer}, "Unknown setting 'mixer'"),
        ("qmix", {"dueling": True}, "Unknown setting"),
        ("qmix", {"buffer_size": 3}, "Raise buffer_size"),
        ("qmix", {"rmsprop_eps": 0.1}, "does nothing"),
        ("qmix", {"env": "CartPole-v1"}, "dqn"),
        ("qmix", {"env": "game/matrix", "target_win_rate": 0.5}, "battle_won"),
        ("qmix", {"model": Plain, "hidden": 8}, "does not take `hidden`"),
        ("qmix", {"model": lambda inputs, n: nn.Linear(inputs, 2)}, r"q \[3, 9\]"),
        ("qmix", {"mixer": PerAgent}, "one value for each step"),
        (
            "qmix",
            {"env": "battle/27m_vs_30m", "steps": 10**9, "buffer_size": 200_000},
            "GB.*buffer_size",
        ),
        ("dqn", {"env": "battle/3m"}, "train qmix"),
        ("qtran", {"mixer": PerAgent}, "no state_value"),
        ("qmix", {"env": "battle"}, "battle/3m"),
        ("qmix", {"env_kwargs": {"map_name": "8m"}}, "Drop the argument map_name"),
        (WithPaddleAdam, {"max_grad_norm": 1}, "does not take `max_grad_norm`"),
        ("qmxi", {}, "Did you mean 'qmix'"),
        (NoRate, {"lr": 0.1}, "does not take `lr`"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(algorithm, settings, message):
    with pytest.raises(pa.UserError, match=message):
        quick(algorithm, **settings)
    assert not os.listdir()


@pytest.mark.parametrize("algorithm", ["qmix", "mappo"])
def test_too_many_copies_are_refused_before_any_episode_is_laid_out(algorithm, monkeypatch):
    monkeypatch.setattr("parl_agents.memory.available_bytes", lambda: 10**8)
    monkeypatch.setattr("parl_agents.families.teams.play", lambda *_: pytest.fail("it played"))
    with pytest.raises(pa.UserError, match="GB of memory"):
        pa.train(algorithm, "battle/27m_vs_30m")


def test_an_own_loss_is_rehearsed_on_what_a_real_episode_showed():
    seen = []

    class Watching(QMIX):
        def loss(self, batch):
            seen.append((bool(batch.mask.any(axis=2).all()), bool((batch.obs != 0).any())))
            return super().loss(batch)

    pa.train(Watching, "battle/3m", steps=1, num_envs=1, eval_episodes=0, quiet=True)
    assert seen == [(True, True)]
