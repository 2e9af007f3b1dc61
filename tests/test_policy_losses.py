"""The distributions and losses, against hand-worked numbers and Stable-Baselines3."""

import math

import gymnasium
import numpy as np
import paddle
import pytest
from conftest import COMPILED, ROOT
from paddle import to_tensor

import parl_agents as pa
from parl_agents.acting.policy import exponential_noise
from parl_agents.algorithms import A2C, A3C, IPPO, MAPPO, PPO
from parl_agents.algorithms.base import Batch
from parl_agents.algorithms.distributions import (
    ActionHead,
    Categorical,
    ClippedNormal,
    MultiCategorical,
)
from parl_agents.compile import Gradient
from parl_agents.experience.advantages import minibatches
from parl_agents.experience.trajectories import Trajectories
from parl_agents.models import ActorCritic, Model
from parl_agents.spaces import ActionArray, Leaf, Spaces

LEAVES = (Leaf((), (3,), "float32"),)
SB3_SPACES = {
    "discrete": Spaces(LEAVES, 4),
    "continuous": Spaces(LEAVES, 2, action_array=ActionArray((2,), "float32", (-1, -1), (1, 1))),
}
SB3_LAYERS = {
    "actor.0": "mlp_extractor.policy_net.0",
    "actor.1": "action_net",
    "critic.0": "mlp_extractor.value_net.0",
    "critic.1": "value_net",
}


def floats(values):
    return to_tensor(np.array(values, np.float32))


def test_sampling_scoring_and_entropy_share_one_softmax():
    rows = 20_000
    policy = Categorical(floats([[-1, 0]] * rows), first=-1)
    drawn = policy.sample(to_tensor(exponential_noise(np.random.default_rng(0), (rows, 2))))
    assert (drawn.numpy() == -1).mean() == pytest.approx(0.269, abs=0.01)
    expected = np.where(drawn.numpy() == -1, 0.26894, 0.73106)
    np.testing.assert_allclose(policy.log_prob(drawn).exp().numpy(), expected, atol=1e-5)
    np.testing.assert_allclose(policy.entropy().numpy(), np.full(rows, 0.58220), atol=1e-5)
    assert set(policy.mode().tolist()) == {0}


def test_several_choices_are_independent_and_each_has_its_own_mask():
    logits = floats([[0, math.log(3), 9, 0, math.log(4)]])
    policy = MultiCategorical(logits, to_tensor([[True, True, False, True, True]]), [2, 3], [-1, 5])
    assert policy.mode().tolist() == [[0, 7]]
    assert policy.sample(floats([[1, 4, 1e-30, 1, 3]])).tolist() == [[-1, 7]]
    assert policy.log_prob(to_tensor([[-1, 7]])).exp().item() == pytest.approx(0.25 * 0.8)
    assert policy.entropy().item() == pytest.approx(0.562335 + 0.500402, abs=1e-5)
    np.testing.assert_allclose(policy.probabilities().numpy(), [[0.25, 0.75, 0, 0.2, 0.8]], 1e-6)


@pytest.mark.parametrize(("mean", "std"), [(0.3, 1.5), (2.6, 0.5), (-1, 0.2)])
def test_the_clipped_normal_integrates_to_one_and_samples_as_it_scores(mean, std):
    def policy(rows):
        return ClippedNormal(floats([[mean]] * rows), floats([std]), floats([-1]), floats([2]))

    middles = -1 + 3 * (np.arange(3000) + 0.5) / 3000
    inside = policy(3000).log_prob(floats(middles[:, None])).exp().numpy() * 0.001
    low, high = policy(2).log_prob(floats([[-1], [2]])).exp().numpy()
    masses = [low, *inside.reshape(3, -1).sum(axis=1), high]
    assert sum(masses) == pytest.approx(1, abs=1e-4)
    drawn = policy(40_000).sample(floats(np.random.default_rng(0).normal(size=(40_000, 1))))
    counts, _ = np.histogram(drawn.numpy(), [-1, -1 + 1e-6, 0, 1, 2 - 1e-6, 2])
    np.testing.assert_allclose(counts / 40_000, masses, atol=0.008)
    assert policy(1).mode().item() == pytest.approx(min(mean, 2))


def test_a_models_output_is_scaled_to_the_bounds_where_there_are_two():
    head = ActionHead(ActionArray((3,), "float32", (2, 5, -3e38), (10, 3e38, 3e38)))
    policy = head((floats([[0.5, 0.5, 0.5]]), floats([0.25])), None)
    assert policy.mode().tolist() == [[8, 5.5, 0.5]]
    assert policy.sample(floats([[1, -9, -9]])).tolist() == [[9, 5, -1.75]]


class Table(Model):
    """An observation holds its own two logits and value."""

    def __init__(self):
        super().__init__()
        self.shift = self.create_parameter([3], is_bias=True)

    def policy(self, obs):
        return (obs + self.shift)[:, :2]

    def value(self, obs):
        return (obs + self.shift)[:, 2:]


def table_batch(**changes):
    """Each action has the probability 0.75. The last row is padding."""
    columns = {
        "obs": [[0, math.log(3), value] for value in (1, 2, 3, 4, 99)],
        "log_prob": np.log(0.75 / np.array([1.5, 1.5, 0.5, 0.5, 7])),
        "advantage": [2, -2, 4, -1, 99],
        "target": [2, 2, 1, 4, -99],
        "weight": [1.25] * 4 + [0],
        "credit": [1.25] * 4 + [0],
    }
    tensors = {name: floats(values) for name, values in (columns | changes).items()}
    return Batch(tensors, action=to_tensor([1] * 5))


@pytest.mark.parametrize(
    ("algorithm", "policy_loss", "slope"),
    [
        (A2C, -math.log(0.75) * 3 / 4, 3 / 4),
        (A3C, -math.log(0.75) * 3 / 4, 3 / 4),
        # The first and fourth rows are clipped, and have no gradient.
        (PPO, -(1.2 * 2 - 1.5 * 2 + 0.5 * 4 - 0.8) / 4, (-1.5 * 2 + 0.5 * 4) / 4),
        (IPPO, -(1.2 * 2 - 1.5 * 2 + 0.5 * 4 - 0.8) / 4, (-1.5 * 2 + 0.5 * 4) / 4),
    ],
)
def test_losses_by_hand(algorithm, policy_loss, slope):
    model = Table()
    loss, named = algorithm(model, value_weight=2, entropy_weight=0.1).loss(table_batch())
    expected = {"policy_loss": policy_loss, "value_loss": 5 / 4, "entropy": 0.562335}
    if issubclass(algorithm, PPO):
        expected |= {"approx_kl": -math.log(0.75) / 2, "clip_fraction": 1}
    assert {name: value.item() for name, value in named.items()} == pytest.approx(expected, 1e-5)
    assert loss.item() == pytest.approx(policy_loss + 2.5 - 0.0562335, 1e-5)
    loss.backward()
    push = 0.25 * slope - 0.1 * 0.1875 * math.log(3)
    np.testing.assert_allclose(model.shift.grad.numpy(), [push, -push, 1], atol=1e-6)


def test_mappo_takes_its_value_from_the_critic_and_no_credit_for_forced_actions():
    class Critic(Table):
        def forward(self, state, inputs):
            return state + inputs[:, 2:]

    algorithm = MAPPO(Table(), Critic())
    algorithm.preprocess.state = lambda state: 2 * state
    _, named = algorithm.loss(table_batch(team_state=[[0.5]] * 5, credit=[2.5, 0, 2.5, 0, 0]))
    assert named["value_loss"].item() == pytest.approx((0 + 1 + 9 + 1) / 4)
    assert named["policy_loss"].item() == pytest.approx(-(1.2 * 2 + 0.5 * 4) / 2)
    assert len(algorithm.optimizer.parameters) == 2


@pytest.mark.parametrize("compile", [True, False])
def test_a_lone_unlikely_legal_action_and_an_empty_mask_keep_all_finite(compile):
    batch = table_batch(obs=[[500, -500, 0]] * 5, log_prob=[0] * 5)
    columns = {name: tensor.numpy() for name, tensor in batch.items()}
    columns["mask"] = np.array([[False, True]] * 4 + [[False, False]])
    agent = pa.PolicyAgent(PPO(Table(), entropy_weight=1), Spaces(LEAVES, 2), compile=compile)
    outputs = Gradient(agent.alg, compile)(columns)
    assert (outputs["entropy"], outputs["approx_kl"]) == (0, 0)
    assert outputs["gradient"].tolist() == [0, 0, pytest.approx(-2.25)]
    assert agent.probabilities([500, -500, 0], mask=[0, 1]).tolist() == [0, 1]


@pytest.mark.parametrize("compile", [True, False])
@pytest.mark.parametrize("kind", SB3_SPACES)
def test_ppo_makes_the_update_of_stable_baselines3(kind, compile):
    theirs, spaces = dict(np.load(ROOT / "tests/sb3_vectors" / f"{kind}.npz")), SB3_SPACES[kind]
    model = ActorCritic(3, spaces.n_actions, [8], continuous=spaces.continuous)

    def recorded(stage):
        for name, _ in model.named_parameters():
            layer, dot, part = name.rpartition(".")
            yield theirs[f"{stage}/{SB3_LAYERS.get(layer, '')}{dot}{part}"].T

    for parameter, array in zip(model.parameters(), recorded("before"), strict=True):
        parameter.set_value(array.copy())
    settings = {"gae_lambda": 0.8, "entropy_weight": 0.05, "value_weight": 0.7, "clip": 0.2}
    algorithm = PPO(model, 0.9, 0.01, epochs=1, batch_size=64, max_grad_norm=0.5, **settings)
    agent = pa.PolicyAgent(algorithm, spaces, compile=compile)
    ends = theirs["terminated"]
    continues, yes = np.append(~(ends | theirs["truncated"])[:-1], False), np.ones_like(ends)
    steps = Trajectories(
        {"obs": theirs["obs"]}, theirs["action"], theirs["log_prob"], theirs["reward"], ends,
        continues, yes, yes, yes, {"obs": theirs["next_obs"][~(continues | ends)]},
    )  # fmt: skip

    columns, _ = agent.estimator().estimate(steps, agent._values)
    np.testing.assert_allclose(columns["target"], theirs["returns"], atol=1e-5)
    gradient = Gradient(algorithm, compile)(next(minibatches(columns, steps, 0)))["gradient"]
    np.testing.assert_allclose(gradient, np.concatenate([*recorded("grad")], None), atol=1e-5)
    _, outputs = agent.update_on(steps)
    assert agent.backend == (COMPILED if compile else "eager")
    outputs |= {"policy_gradient_loss": outputs["policy_loss"], "entropy_loss": -outputs["entropy"]}
    statistics = {name[5:]: value for name, value in theirs.items() if name.startswith("stat/")}
    assert 0.2 < statistics["clip_fraction"] < 0.8
    for name, value in statistics.items():
        assert float(outputs[name]) == pytest.approx(value, abs=1e-5), name
    for parameter, array in zip(model.parameters(), recorded("after"), strict=True):
        np.testing.assert_allclose(parameter.numpy(), array, atol=1e-5)


def test_shapes_that_would_broadcast_are_refused():
    class Wide(Table):
        def value(self, obs):
            return obs

    with pytest.raises(pa.UserError, match=r"\[batch\] or \[batch, 1\]"):
        A2C(Wide()).loss(table_batch())
    head = ActionHead(ActionArray((1,), "float32", (0,), (1,)))
    with pytest.raises(pa.UserError, match="a mean and a standard deviation"):
        head(paddle.zeros([5, 1]), None)
    for mean, std in [([5, 1], [5]), ([5], [1]), ([5, 2], [2])]:
        with pytest.raises(pa.UserError, match=r"mean \[batch, 1\]"):
            head((paddle.zeros(mean), paddle.ones(std)), None)


def test_a_weight_that_leaves_zero_gets_its_gradient():
    """While it is 0, the compiled graph leaves that term's gradient out."""
    env, obs = gymnasium.make("CartPole-v1"), np.ones((4, 4), np.float32)
    agents = [pa.PolicyAgent(A2C(ActorCritic(4, 2), lr=0.1), env, compile=on) for on in (1, 0)]
    agents[1].set_weights(agents[0].get_weights())
    for weight in (0.0, 0.0, 50.0, 50.0):
        for agent in agents:
            agent.alg.entropy_weight = weight
            agent.learn(obs, [0] * 4, [1.0] * 4, obs, [True] * 4)
        np.testing.assert_allclose(*(agent.probabilities(obs) for agent in agents), atol=1e-3)
