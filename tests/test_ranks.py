"""The data-parallel learner, on real processes over gloo."""

import contextlib
import signal
import socket
import sys
import time
from pathlib import Path

import numpy as np
import paddle
import psutil
import pytest
from conftest import QUICK, ROOT, flags, metrics, quick_train, same, start_python
from paddle import nn

import parl_agents as pa
from parl_agents.algorithms import DQN, QMIX
from parl_agents.errors import RankError, UserError
from parl_agents.models import Model
from parl_agents.ranks import group, shards, spread
from parl_agents.replay.episodes import pack, slot_type
from parl_agents.runs.folder import RunFolder
from parl_agents.teams.base import TeamSpaces

pytestmark = [
    pytest.mark.system,
    pytest.mark.usefixtures("no_curve"),
    pytest.mark.skipif(sys.platform != "linux", reason="ranks need Linux"),
]
# An odd batch makes the shards unequal. A large eps keeps Adam from magnifying rounding.
SHORT = {
    "steps": 160, "batch_size": 15, "target_sync_steps": 20, "log_every_steps": 20,
    "eval_episodes": 0, "compile": False, "adam_eps": 1e-3,
}  # fmt: skip
TEAM = {
    "env": "battle/3m", "steps": 300, "num_envs": 3, "hidden": [8], "batch_size": 3,
    "eval_episodes": 0, "log_every_steps": 100, "compile": False, "quiet": True,
}  # fmt: skip


@pytest.fixture(scope="module")
def started_group():
    with contextlib.closing(group.Group(["cpu", "cpu"])) as ranks:
        ranks.start()
        yield ranks


@pytest.fixture
def warm_ranks(started_group, monkeypatch):
    """Runs borrow the same two processes, which spares each their start."""

    class Borrowed(group.Group):
        def start(self):
            self.children = started_group.children

        def close(self):
            pass

    monkeypatch.setattr(spread, "Group", Borrowed)


def dqn(out, algorithm="dqn", **settings):
    short = {k: v for k, v in SHORT.items() if not (k[:6] == "target" and "target_tau" in settings)}
    return quick_train("CartPole-v1", algorithm, out=out, **short | settings)


def team(out, algorithm="qmix", **settings):
    return pa.train(algorithm, out=out, **TEAM | settings)


def saved(run):
    return RunFolder(run).read_latest(["agent", "learner"])


def assert_close(first, second):
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for name in first:
            assert_close(first[name], second[name])
    elif np.asarray(first).dtype.kind == "f":
        scale = np.abs(first).max(initial=0)
        np.testing.assert_allclose(first, second, rtol=0, atol=2e-4 * scale + 1e-6)
    else:
        assert np.array_equal(first, second)


def assert_ranks_learn_as_one(train, **settings):
    """The weights, targets, moments, priorities and logged outputs, after several updates."""
    assert train("one", device="cpu", **settings).summary["updates"] >= 2
    train("two", device="cpu:2", **settings)
    assert_close(saved("one"), saved("two"))
    for one, two in zip(metrics("one"), metrics("two"), strict=True):
        assert_close(*({k: float(v) for k, v in row.items() if v} for row in (one, two)))


def ranks_of(process):
    return [
        child
        for child in process.children()
        if child.status() != psutil.STATUS_ZOMBIE and child.cmdline()[-1].endswith(":Rank")
    ]


@pytest.mark.parametrize(
    "settings",
    [
        {"prioritized": True, "n_step": 3, "normalize_observations": True, "max_grad_norm": 0.1},
        {"noisy": True, "quantiles": 5, "target_tau": 0.1, "lr_end": 1e-4, "lr_decay_steps": 150},
        {"recurrent": True, "prioritized": True, "sequence_length": 6, "burn_in": 2},
    ],
    ids=["prioritized", "noisy quantiles", "recurrent"],
)
def test_two_ranks_make_the_dqn_updates_of_one(warm_ranks, settings):
    assert_ranks_learn_as_one(dqn, **settings)


@pytest.mark.parametrize("algorithm", ["iql", "vdn", "qmix", "qtran", "coma"])
def test_two_ranks_make_the_team_updates_of_one(warm_ranks, algorithm):
    settings = {"optimizer": "adam", "adam_eps": 1e-3, "td_lambda": 0.6}
    assert_ranks_learn_as_one(team, algorithm=algorithm, **settings)


def test_a_notebooks_model_object_and_algorithm_learn_as_on_one_device(warm_ranks):
    class Net(Model):
        def __init__(self):
            super().__init__()
            self.gru, self.head, self.idle = nn.GRU(4, 8), nn.Linear(8, 2), nn.Linear(1, 1)

        def forward(self, obs):
            return self.head(self.gru(obs.unsqueeze(1))[0].squeeze(1))

    class Annealed(DQN):
        def __init__(self, model, adam_eps):
            super().__init__(model)
            self.optimizer = paddle.optimizer.AdamW(
                0.01, epsilon=adam_eps, parameters=model.parameters(), weight_decay=0.5
            )
            self.penalty, self.calls = 0.0, 0

        def loss(self, batch):
            self.calls += 1
            loss, outputs = super().loss(batch)
            return loss + self.penalty * outputs["q"].square().mean(), outputs

        def sync_target(self, share=1.0):
            self.penalty = 1.0 - self.penalty
            super().sync_target(share)

    def train(out, **settings):
        paddle.seed(1)
        return dqn(out, Annealed, model=Net(), **settings)

    assert_ranks_learn_as_one(train)


def test_shards_of_episodes_are_the_batches_of_those_episodes():
    rng, episodes = np.random.default_rng(0), []
    for length in (9, 7, 7, 4, 2):
        episodes.append(np.zeros(length, slot_type(TeamSpaces(2, 3, 4, 5))))
        for name in episodes[0].dtype.names:
            episodes[-1][name] = rng.integers(5, size=episodes[-1][name].shape)
    cut = shards.split(pack(episodes), 3)
    assert all(same(shard.columns, pack(episodes[rank::3])) for rank, shard in enumerate(cut))
    assert [shard.share for shard in cut] == [11 / 24, 7 / 24, 6 / 24]


def test_resuming_on_ranks_is_exact_even_with_dropout(warm_ranks):
    def net():
        return nn.Sequential(nn.Linear(4, 16), nn.Dropout(0.3), nn.Linear(16, 2))

    whole = dqn("whole", model=net, device="cpu:2", prioritized=True)
    dqn("halves", model=net, device="cpu:2", prioritized=True, steps=130)
    pa.train(resume="halves", model=net, steps=160)
    assert same(saved("whole"), saved("halves"))
    assert same(whole.agent.state_dict()["optimizer"], saved("whole")["agent"]["optimizer"])


def test_a_run_moves_between_ranks_and_one_device(warm_ranks):
    dqn("one", device="cpu", steps=180)
    run = dqn("moved", device="cpu:2", steps=130)
    assert same(pa.load("moved").get_weights(), run.agent.get_weights())
    assert pa.evaluate(pa.load("moved"), "CartPole-v1", episodes=1).mean_return > 0
    pa.train(resume="moved", device="cpu", steps=160)
    pa.train(resume="moved", device="cpu:2", steps=180)
    assert_close(saved("one"), saved("moved"))


def test_the_store_listens_on_loopback_and_only_for_a_while():
    with group.open_store() as port:
        (store,) = [c for c in psutil.Process().net_connections() if c.laddr.port == port]
    assert store.laddr.ip == "127.0.0.1"
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_ranks_hold_only_loopback_sockets(started_group):
    sockets = [c for child in started_group.children for c in child.process.net_connections()]
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}


class Summed(DQN):
    def loss(self, batch):
        _, outputs = super().loss(batch)
        return outputs["td_error"].sum(), outputs


class WorstStep(QMIX):
    def loss(self, batch):
        _, outputs = super().loss(batch)
        return outputs["td_error_abs"].max(), outputs


class OwnStep(DQN):
    def learn(self, *batch):
        return super().learn(*batch)


class Scheduled(DQN):
    def __init__(self, model, adam_eps):
        super().__init__(model)
        rate = paddle.optimizer.lr.StepDecay(0.1, 10)
        self.optimizer = paddle.optimizer.SGD(rate, model.parameters())


def batch_norm():
    return nn.Sequential(nn.BatchNorm1D(4), nn.Linear(4, 2))


def hooked():
    layer = nn.Linear(4, 2)
    layer.weight.register_hook(paddle.sign)
    return layer


@pytest.mark.parametrize(
    ("train", "settings", "cause"),
    [
        (dqn, {"batch_size": 1}, "batch_size is 1, for 2 ranks"),
        (dqn, {"model": batch_norm}, "batch norm `model.0`"),
        (dqn, {"model": hooked}, "hook"),
        (dqn, {"algorithm": OwnStep}, r"Override loss\(\)"),
        (dqn, {"algorithm": Scheduled}, "LRScheduler"),
        (dqn, {"algorithm": Summed}, "a mean over steps"),
        (team, {"algorithm": WorstStep}, "a mean over steps"),
    ],
)
def test_what_cannot_be_split_is_refused_before_training(train, settings, cause):
    with pytest.raises(UserError, match=f"Cannot learn on cpu:2: .*{cause}"):
        train("run", device="cpu:2", **settings)
    assert not Path("run").exists()


def failing(fault):
    """An Algorithm whose rank 1 meets the fault while rank 0 waits for its gradient."""

    class Failing(DQN):
        def loss(self, batch):
            if self.updates == 8 and paddle.distributed.get_rank() == 1:
                fault()
            return super().loss(batch)

    return Failing


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (lambda: psutil.Process().kill(), r"Rank 1 \(cpu\) ended with the status -9"),
        (lambda: 1 / 0, r"Rank 1 \(cpu\) failed:.*in loss.*ZeroDivisionError"),
    ],
    ids=["killed", "raises"],
)
def test_a_failed_rank_ends_the_run_and_leaves_a_checkpoint(fault, told):
    before = ranks_of(psutil.Process())
    with pytest.raises(RankError, match=f"(?s){told}.*parl-agents train dqn --resume run"):
        dqn("run", failing(fault), device="cpu:2", checkpoint_every_steps=120)
    assert ranks_of(psutil.Process()) == before
    assert saved("run")["learner"]["steps"] == 120
    pa.train(failing(fault), resume="run", device="cpu")
    dqn("unbroken", device="cpu")
    assert_close(saved("unbroken"), saved("run"))


def test_a_rank_that_hangs_is_not_waited_for(started_group, monkeypatch):
    monkeypatch.setattr(group, "ANSWER_SECONDS", 0.1)
    monkeypatch.setattr(group, "_CAUSE_SECONDS", 0)
    started_group.children[1].process.suspend()
    try:
        with pytest.raises(RankError, match="hangs"):
            started_group.call_all("__dir__")
    finally:
        started_group.children[1].process.resume()


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL], ids=["ctrl-c", "killed"])
def test_no_rank_outlives_the_learner(ending):
    settings = QUICK | {"steps": 10**7, "device": "cpu:2", "checkpoint_every_steps": 150}
    with start_python(ROOT / "train" / "dqn.py", "--out", "run", *flags(settings)) as learner:
        try:
            while not (RunFolder("run").read_latest() or {}).get("backend"):
                assert learner.poll() is None, learner.stderr.read()
                time.sleep(0.1)
            ranks = ranks_of(psutil.Process(learner.pid))
            learner.send_signal(ending)
            told = "".join(learner.communicate(timeout=60))  # The ranks hold its stderr too.
        finally:
            learner.kill()
    assert len(ranks) == 2
    for rank in psutil.wait_procs(ranks, timeout=1)[1]:
        assert rank.status() == psutil.STATUS_ZOMBIE
    assert ("Stopped and saved" in told) == (ending == signal.SIGINT)
    assert "Traceback" not in told
