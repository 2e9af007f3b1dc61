"""One's own Model, Algorithm and loop with the actor-critics."""

import gymnasium
import numpy as np
import paddle
import pytest
from conftest import COMPILED, ROOT, metrics, needs_compiler, same, succeed
from paddle import nn
from policy_tasks import Drift, Menu, TeamCue, aim_at, train
from tasks import ZERO, Cue, Guess, PaysOne

import parl_agents as pa
from parl_agents.algorithms import A2C, MAPPO, PPO
from parl_agents.models import ActorCritic, Model

pytestmark = pytest.mark.usefixtures("no_curve")


class Plain(Model):
    """As PARL's examples write one."""

    def __init__(self, obs_dim, act_dim):
        super().__init__()
        self.shared, self.actor = nn.Linear(obs_dim, 16), nn.Linear(16, act_dim)
        self.critic = nn.Linear(16, 1)

    def policy(self, obs):
        return self.actor(paddle.tanh(self.shared(obs)))

    def value(self, obs):
        return self.critic(paddle.tanh(self.shared(obs))).squeeze(1)


class Gaussian(Plain):
    def policy(self, obs):
        mean = super().policy(obs)
        return mean, paddle.full_like(mean, 0.3)


class Doubled(PPO):
    def loss(self, batch):
        loss, outputs = super().loss(batch)
        return 2 * loss, outputs | {"mine": 7.0}


class Stepping(PPO):
    def learn(self, columns):
        loss, _ = self.loss(self.prepare(columns))
        self.optimizer.clear_grad()
        loss.backward()
        self.optimizer.step()
        return loss


def test_an_own_model_and_loss_are_compiled_logged_and_loaded():
    run = train(Doubled, Guess, "ppo", model=Plain)
    assert (run.summary["eval_return"], run.summary["backend"]) == (1, COMPILED)
    assert metrics(run.path)[-1]["mine"] == "7"
    agent = pa.load(run.path, model=Plain, algorithm=Doubled)
    assert same(agent.get_weights(), run.agent.get_weights())


def test_an_own_model_for_continuous_actions():
    env = aim_at(gymnasium.spaces.Box(0, 40, (1,)), [10], [30])
    settings = {"steps": 1920, "lr_end": 1e-4, "lr_decay_steps": 1920}
    assert train("ppo", env, model=Gaussian, **settings).summary["eval_return"] > -0.15


def test_an_own_learn_runs_eagerly_and_cannot_serve_a_kl_limit():
    summary = train(Stepping, Guess, "ppo").summary
    assert (summary["eval_return"], summary["backend"]) == (1, "eager")
    with pytest.raises(pa.UserError, match="approx_kl"):
        train(Stepping, Guess, "ppo", max_kl=0.1)


def test_a_teams_own_model_critic_and_learner():
    class Critic(Model):
        def __init__(self, n_agents, state_size):
            super().__init__()
            self.layer = nn.Linear(state_size, 1)

        def forward(self, state, inputs):
            return self.layer(state)

    class Learner(MAPPO):
        pass

    summary = train(Learner, TeamCue, "mappo", model=Plain, mixer=Critic).summary
    assert (summary["eval_return"], summary["backend"]) == (2, COMPILED)


@pytest.mark.parametrize(
    ("env", "model", "settings", "message"),
    [
        (Drift, Plain, {}, "a mean and a standard deviation"),
        (Guess, Gaussian, {}, "logits"),
        (Guess, lambda size, actions: Plain(size, 5), {}, r"shape \[2, 5\]"),
        (Guess, nn.Linear, {}, r"needs policy\(obs\)"),
        (Guess, Plain, {"recurrent": True}, "does not take `recurrent`"),
    ],
)
def test_an_unfit_model_is_refused_with_the_fix(env, model, settings, message):
    with pytest.raises(pa.UserError, match=message):
        train("ppo", env, model=model, **settings)


def own_loop(agent, env, rollouts, length):
    obs, info = env.reset(seed=0)
    for _ in range(rollouts):
        steps = []
        for _ in range(length):
            action = agent.sample(obs, mask := info.get("action_mask"))
            next_obs, reward, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, reward, next_obs, terminated, truncated, mask))
            obs = next_obs
            if terminated or truncated:
                obs, info = env.reset()
                agent.reset()
        *columns, masks = zip(*steps, strict=True)
        agent.learn(*columns, None if mask is None else masks)


def test_an_own_loop_bootstraps_at_a_time_limit():
    agent = pa.PolicyAgent(A2C(ActorCritic(1, 2, [16]), 0.5, 0.01), PaysOne(), seed=0)
    own_loop(agent, PaysOne(), 200, 7)
    assert agent.value(ZERO) == pytest.approx(2, abs=0.06)


@needs_compiler
def test_an_own_loop_with_masks_and_several_choices_is_compiled(capsys):
    algorithm = PPO(ActorCritic(1, 7, [16]), lr=0.01, epochs=4, entropy_weight=0.05)
    agent = pa.PolicyAgent(algorithm, Menu(), seed=0)
    own_loop(agent, Menu(), 40, 32)
    assert pa.evaluate(agent, Menu, episodes=10).mean_return == 4
    assert "eager" not in capsys.readouterr().err


def test_an_own_loop_carries_the_memory_from_one_rollout_to_the_next(monkeypatch):
    model = ActorCritic(2, 2, [8], recurrent=True)
    agent = pa.PolicyAgent(PPO(model, lr=0, epochs=1, sequence_length=2), Cue(), seed=0)
    acted, learned, act, update_on = [], [], agent.act, agent.update_on

    def acting(columns, state, explore):
        acted.append(np.zeros((1, 8)) if state is None else state)
        return act(columns, state, explore)

    def updating(steps):
        learned.append(steps.inputs["state"])
        return update_on(steps)

    monkeypatch.setattr(agent, "act", acting)
    monkeypatch.setattr(agent, "update_on", updating)
    own_loop(agent, Cue(), 6, 7)
    assert any(states[0].any() for states in learned)
    np.testing.assert_allclose(np.concatenate(learned), np.concatenate(acted), atol=1e-6)


def test_wrong_steps_are_refused_before_anything_is_learned():
    agent = pa.PolicyAgent(A2C(ActorCritic(1, 2)), Guess())
    steps = {"obs": [ZERO] * 2, "action": [0, 1], "reward": [0, 1], "next_obs": [ZERO] * 2}
    for wrong, message in [
        ({"action": [0, 2]}, "Actions go from 0 to 1"),
        ({"reward": [0, np.nan]}, "NaN"),
        ({"reward": [0]}, "one row for each step"),
        ({"truncated": [True]}, "a flag for each"),
        ({"mask": [[1, 1], [1, 0]]}, "step 1 forbids"),
    ]:
        with pytest.raises(pa.UserError, match=message):
            agent.learn(**steps | wrong, terminated=[True, True])
    assert agent.alg.updates == 0


@pytest.mark.slow
def test_the_example_balances_the_pole():
    lines = succeed(ROOT / "examples" / "own_policy.py").stdout.splitlines()
    assert lines[-1].endswith(f"greedy return 500 ({COMPILED})")
