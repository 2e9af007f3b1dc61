"""The five learners against PyMARL's recorded updates, and by hand where those say nothing."""

import numpy as np
import paddle
import pytest
from conftest import ROOT, same
from paddle import nn

from parl_agents import COMAAgent, TeamAgent
from parl_agents.algorithms import COMA, IQL, QMIX, QTRAN, VDN, Episodes
from parl_agents.compile.eager import to_array
from parl_agents.models import AgentNetwork, CounterfactualCritic, JointValue, Model, QMixer
from parl_agents.models.agent_network import unroll
from parl_agents.models.base import load_weights, weights_of
from parl_agents.models.gru import packed_gru, padded_gru
from parl_agents.models.host import one_backward_pass
from parl_agents.models.layers import dense
from parl_agents.pymarl.weights import translate
from parl_agents.replay.episodes import pack, slot_type
from parl_agents.teams.base import TeamSpaces

SPACES = TeamSpaces(n_agents=3, n_actions=5, obs_size=6, state_size=7)
ATTRIBUTES = {"agent": "model", "mixer": "mixer", "critic": "critic"}
SUMMED_OVER_PADDING = {"td_chosen_qs", "v_mean"}
NAMES = ["iql", "vdn", "qmix", "qtran", "coma"]


def pymarl_agent(name, compile=True, **settings):
    model, settings = AgentNetwork(14, 5, [16]), {"lr": 5e-4, "optimizer": "rmsprop"} | settings
    if name == "coma":
        critic = CounterfactualCritic(3, 7, 5, 6)
        algorithm = COMA(model, critic, **{"mask_before_softmax": False} | settings)
        return COMAAgent(algorithm, SPACES, epsilon=0.5, compile=compile)
    mixers = {"qmix": [QMixer(3, 7, 8, [12])], "qtran": [JointValue(3, 7, 5, 16, [8, 8])]}
    kind = {"iql": IQL, "vdn": VDN, "qmix": QMIX, "qtran": QTRAN}[name]
    return TeamAgent(kind(model, *mixers.get(name, []), **settings), SPACES)


def recorded(name):
    return dict(np.load(ROOT / "tests" / "pymarl_vectors" / f"{name}.npz"))


def modules(vectors, group):
    for module, attribute in ATTRIBUTES.items():
        prefix = f"{group}/{module}/"
        if found := {k.removeprefix(prefix): v for k, v in vectors.items() if k.startswith(prefix)}:
            yield attribute, translate(module, found)


def recorded_episodes(vectors):
    fields = {"obs": "obs", "state": "state", "reward": "reward", "terminated": "terminated"}
    slots = np.zeros((4, 9), slot_type(SPACES))
    for ours, theirs in (fields | {"mask": "avail_actions"}).items():
        slots[ours] = vectors[f"batch/{theirs}"]
    slots["action"] = vectors["batch/actions"][..., 0]
    return [row[:n] for row, n in zip(slots, vectors["batch/filled"].sum(axis=(1, 2)), strict=True)]


def loaded_agent(name, **options):
    vectors, agent = recorded(name), pymarl_agent(name, **options)
    for prefix, group in (("", "before"), ("target_", "target")):
        for attribute, weights in modules(vectors, group):
            load_weights(getattr(agent.alg, prefix + attribute), weights)
    return agent, vectors, pack(recorded_episodes(vectors))


@pytest.mark.parametrize(("name", "compile"), [*((n, True) for n in NAMES), ("coma", False)])
def test_an_update_is_pymarls(name, compile):
    agent, vectors, batch = loaded_agent(name, compile=compile)
    outputs = agent.update(batch)
    statistics = {k[5:]: v for k, v in vectors.items() if k.startswith("stat/")}
    assert len(statistics) >= 5
    for key in statistics.keys() - SUMMED_OVER_PADDING:
        assert to_array(outputs[key]).mean() == pytest.approx(statistics[key], abs=1e-5), key
    for group, read, within in (("grad", lambda p: p.grad, 1e-5), ("after", lambda p: p, 1e-4)):
        assert list(modules(vectors, group))
        for attribute, expected in modules(vectors, group):
            parameters = getattr(agent.alg, attribute).state_dict()
            assert parameters.keys() == expected.keys()
            for key, parameter in parameters.items():
                np.testing.assert_allclose(read(parameter).numpy(), expected[key], atol=within)


def test_clipping_scales_the_whole_gradient_and_reports_its_norm_before():
    agent, vectors, batch = loaded_agent("qmix", max_grad_norm=0.5)
    norm = float(vectors["stat/grad_norm"])
    assert float(agent.update(batch)["grad_norm"]) == pytest.approx(norm, abs=1e-4)
    for attribute, gradients in modules(vectors, "grad"):
        before, after = dict(modules(vectors, "before"))[attribute], getattr(agent.alg, attribute)
        for key, weights in weights_of(after).items():
            clipped = gradients[key] * 0.5 / (norm + 1e-6)
            step = 5e-4 * clipped / (np.sqrt(0.01 * clipped**2) + 1e-5)
            np.testing.assert_allclose(weights, before[key] - step, atol=2e-5)


@pytest.mark.parametrize("name", ["qmix", "qtran"])
def test_agent_and_mixer_are_copied_together_when_due(name):
    agent, _, batch = loaded_agent(name, target_sync_updates=2)
    alg = agent.alg
    pairs = [(alg.model, alg.target_model), (alg.mixer, alg.target_mixer)]
    before = [weights_of(target) for _, target in pairs]
    agent.learn(batch)
    assert all(map(same, before, (weights_of(target) for _, target in pairs)))
    agent.learn(batch)
    assert all(same(weights_of(live), weights_of(target)) for live, target in pairs)


def test_comas_target_is_copied_by_the_critics_steps():
    agent, _, batch = loaded_agent("coma", target_sync_updates=9)  # A batch is 8 steps.
    for is_copied in (False, True, False, True):
        agent.learn(batch)
        assert same(weights_of(agent.alg.critic), weights_of(agent.alg.target_critic)) == is_copied


class Table(Model):
    """Its values are the observation times a weight."""

    def __init__(self, weight):
        super().__init__()
        self.weight = self.create_parameter([2], default_initializer=nn.initializer.Assign(weight))

    def forward(self, inputs):
        return inputs[:, :2] * self.weight


def episode(obs, rewards, terminated, masks=True):
    slots = np.zeros(len(obs), slot_type(TeamSpaces(1, 2, 2, 1)))
    slots["obs"][:, 0], slots["mask"][:, 0], slots["reward"][:-1, 0] = obs, masks, rewards
    slots["terminated"][-2] = terminated
    return slots


def targets(episodes, **settings):
    agent = TeamAgent(IQL(Table([1.0, 1.0]), gamma=0.5, **settings), TeamSpaces(1, 2, 2, 1))
    agent.alg.target_model.weight.set_value(np.array([1, 10], np.float32))
    return agent.update(pack(episodes))["target_mean"].flatten().tolist()


def test_the_next_action_is_the_models_or_the_targets_and_always_legal():
    obs = [[0, 0], [4, 2]]  # The model sees 4 and 2 there, the target 4 and 20.
    assert targets([episode(obs, [1], False)]) == [3]
    assert targets([episode(obs, [1], False)], double=False) == [11]
    assert targets([episode(obs, [1], False, [True, False])], double=False) == [3]
    assert targets([episode(obs, [1], True)]) == [1]


def test_a_short_time_out_bootstraps_from_its_own_last_slot():
    cut = episode([[0, 0], [8, 0], [4, 0]], [1, 2], False)
    ended = episode([[0, 0], [2, 0], [6, 0], [99, 0]], [0, 0, 4], True)
    # In time order, the longer episode first.
    assert targets([cut, ended]) == [1, 5, 3, 4, 4]
    assert targets([cut, ended], td_lambda=0.5) == [1.125, 4, 2.5, 4, 4]
    assert targets([cut, ended], td_lambda=1.0) == [1, 3, 2, 4, 4]


@pytest.mark.parametrize("seed", range(5))
def test_lambda_returns_match_the_recursion_on_each_episode(seed):
    rng = np.random.default_rng(seed)
    lengths = sorted(rng.integers(1, 9, 6), reverse=True)
    episodes = [episode(rng.random((n + 1, 2)), rng.random(n), n % 2) for n in lengths]
    expected = {}
    for index, slots in enumerate(episodes):
        values = slots["obs"][:, 0, 0]
        later = values[-1]
        for time in reversed(range(len(slots) - 1)):
            future = 0.3 * values[time + 1] + 0.7 * later
            later = slots["reward"][time, 0] + 0.9 * future * ~slots["terminated"][time, 0]
            expected[time, index] = later
    columns = pack(episodes)
    batch = Episodes({k: paddle.to_tensor(v) for k, v in columns.items()})
    batch["widths"] = columns["widths"].tolist()
    returns = batch.returns(batch.next(batch.obs[:, :, 0]), 0.9, 0.7).numpy().ravel()
    np.testing.assert_allclose(returns, [expected[key] for key in sorted(expected)], rtol=1e-5)


@pytest.mark.parametrize("before", [True, False])
def test_comas_policy_by_hand(before):
    algorithm = pymarl_agent("coma", mask_before_softmax=before).alg
    q, mask = paddle.to_tensor([[1.0, 3.0, 4.0]]).log(), paddle.to_tensor([[True, True, False]])
    policy = algorithm.probabilities(q, mask, paddle.to_tensor([0.6])).numpy()
    np.testing.assert_allclose(policy, [[0.4, 0.6, 0]] if before else [[5 / 12, 7 / 12, 0]], 1e-6)
    q = paddle.to_tensor([[-500.0, 0.0, 0.0]], stop_gradient=False)
    alone = algorithm.probabilities(q, paddle.to_tensor([[True, False, False]]), paddle.zeros([1]))
    alone[0, 0].log().backward()
    assert alone.tolist() == [[1, 0, 0]]
    assert np.isfinite(q.grad.numpy()).all()


@pytest.mark.parametrize("hypernet_hidden", [(), (6,)])
def test_the_mixer_rises_with_each_agents_value(hypernet_hidden):
    q = paddle.randn([50, 3]) * 5
    q.stop_gradient = False
    QMixer(3, 7, 4, hypernet_hidden)(q, paddle.randn([50, 7])).sum().backward()
    assert q.grad.min() >= 0
    assert q.grad.max() > 0


@pytest.mark.parametrize("joint_input", ["summed", "actions"])
def test_qtrans_joint_value_is_the_plain_formula(joint_input):
    mixer = JointValue(3, 7, 5, 4, (8, 8, 8), joint_input)
    state, features, action = (
        paddle.randn([6, 7]),
        paddle.randn([6, 3, 4]),
        paddle.randint(0, 5, [6, 3]),
    )
    team = nn.functional.one_hot(action, 5)
    if joint_input == "summed":
        team = mixer.encoder(paddle.concat([features, team], axis=2)).sum(axis=1)
    plain = mixer.joint(paddle.concat([state, team.flatten(1)], axis=1))[:, 0]
    np.testing.assert_allclose(mixer(state, features, action).numpy(), plain.numpy(), atol=1e-6)


@pytest.fixture(params=["whole", "in halves"])
def either_split(request, monkeypatch):
    if request.param == "in halves":
        monkeypatch.setattr("parl_agents.models.host._SHARED_FROM_PRODUCTS", 0)


@pytest.mark.usefixtures("either_split")
@pytest.mark.parametrize("size", [3, 40])
@pytest.mark.parametrize("scale", [1, 30])
def test_the_packed_gru_is_paddles(size, scale):
    gru, widths = nn.GRU(7, size, time_major=True), [9, 9, 5, 2, 2, 1]
    x, weights = paddle.randn([28, 7]) * scale, paddle.randn([28, size])
    x.stop_gradient = False
    results = []
    for run in (packed_gru, padded_gru):
        with one_backward_pass():
            states = run(gru, x, widths)
        results.append([states, *paddle.grad((states * weights).sum(), [x, *gru.parameters()])])
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-5 * scale)


@pytest.mark.usefixtures("either_split")
@pytest.mark.parametrize("relu", [True, False])
def test_a_dense_layer_on_many_rows_is_paddles(relu):
    layer, x, weights = nn.Linear(5, 9), paddle.randn([300, 2, 5]), paddle.randn([300, 2, 9])
    layer.bias.set_value(paddle.randn([9]))
    x.stop_gradient = False
    with one_backward_pass():
        fast = dense(layer, x, relu)
    results = [
        [y, *paddle.grad((y * weights).sum(), [x, *layer.parameters()])]
        for y in (fast, nn.functional.relu(layer(x)) if relu else layer(x))
    ]
    for ours, theirs in zip(*results, strict=True):
        np.testing.assert_allclose(ours.numpy(), theirs.numpy(), atol=1e-4)


def test_a_nan_passes_through_the_packed_gru():
    x = paddle.to_tensor([[float("nan")] * 8, [1.0] * 8])
    with paddle.no_grad():
        states = packed_gru(nn.GRU(8, 32, time_major=True), x, [2]).numpy()
    assert np.isnan(states[0]).all()
    assert np.isfinite(states[1]).all()


def test_a_subclass_that_changes_forward_is_unrolled_through_it():
    class Doubled(AgentNetwork):
        def forward(self, inputs, memory):
            q, memory = super().forward(inputs, memory)
            return 2 * q, memory

    plain, doubled, x = AgentNetwork(4, 3, [8]), Doubled(4, 3, [8]), paddle.randn([9, 4])
    doubled.set_weights(plain.get_weights())
    (q, memory), (twice, same_memory) = (unroll(net, x, [4, 3, 2]) for net in (plain, doubled))
    np.testing.assert_allclose(twice.numpy(), 2 * q.numpy(), atol=1e-5)
    np.testing.assert_allclose(same_memory.numpy(), memory.numpy(), atol=1e-5)
