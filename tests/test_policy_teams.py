"""IPPO and MAPPO, trained as a user trains them."""

import numpy as np
import pytest
from conftest import COMPILED, ROOT, metrics
from policy_tasks import Commons, Departures, TeamCue, train
from team_tasks import Forever
from test_teams import FORAGING, Leavers, Pair

import parl_agents as pa
from parl_agents.algorithms import IPPO, MAPPO
from parl_agents.models import ActorCritic, CentralValue

pytestmark = pytest.mark.usefixtures("no_curve")
BOTH = pytest.mark.parametrize("algorithm", ["ippo", "mappo"])
SWITCHES = f"{ROOT / 'examples' / 'own_team_env.py'}:Switches"


@BOTH
def test_each_agent_learns_to_name_its_own_bit(algorithm):
    compiles = algorithm == "mappo"
    summary = train(algorithm, TeamCue, compile=compiles).summary
    assert (summary["eval_return"], summary["backend"]) == (2, COMPILED if compiles else "eager")


@BOTH
def test_a_recurrent_team_remembers_its_cues(algorithm):
    settings = {"steps": 6000, "num_envs": 16, "sequence_length": 4, "env_kwargs": {"length": 4}}
    assert train(algorithm, TeamCue, recurrent=True, **settings).summary["eval_return"] == 2


def test_learning_reproduces_the_probabilities_that_acting_saw():
    settings = {"recurrent": True, "sequence_length": 4, "normalize_observations": True}
    settings |= {"obs_last_action": True, "epochs": 1, "batch_size": 4096, "num_envs": 3}
    rows = metrics(train("mappo", "battle/3m", eval_episodes=0, **settings).path)
    assert max(float(row["approx_kl"]) for row in rows) < 1e-7


@BOTH
@pytest.mark.parametrize(("common", "team_return"), [(True, 0), (False, -4)])
def test_agents_paid_on_their_own_turn_selfish(algorithm, common, team_return):
    assert train(algorithm, Commons, common_reward=common).summary["eval_return"] == team_return


def test_own_rewards_are_refused_where_the_environment_has_none():
    with pytest.raises(pa.UserError, match="only the team's reward"):
        train("mappo", "battle/3m", common_reward=False)


def test_an_agent_that_leaves_is_paid_its_own_rewards_until_then():
    agent = train("ippo", Departures, common_reward=False, steps=48).agent
    (episode,) = pa.rollout(agent, pa.make_teams(Departures, 1, seed=0), [0])
    assert episode.slots["own_reward"][:-1].tolist() == [[1, 2, 3], [0, 2, 3], [0, 0, 3]]
    assert episode.total_reward == 14


@pytest.mark.parametrize(("continuing", "value"), [(True, 2), (False, 1 / (1 - 0.5 * 0.8))])
def test_a_cut_bootstraps_and_an_end_does_not(continuing, value):
    settings = {"gamma": 0.5, "gae_lambda": 0, "steps": 3000, "normalize_rewards": True}
    run = train("mappo", Forever, env_kwargs={"continuing": continuing}, **settings)
    assert float(metrics(run.path)[-1]["value"]) == pytest.approx(value, abs=0.08)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (Pair, {"max_episode_steps": 3, "common_reward": False}),
        (Leavers, {"common_reward": False, "team_reward": "mean"}),
        (Forever(), {"num_envs": 1}),
        (SWITCHES, {"eval_greedy": False}),
        ("game/two_step", {"max_episode_steps": 1}),
        (FORAGING, {"max_episode_steps": 5}),
    ],
    ids=["tuples", "unlike agents", "one object", "file", "game", "foraging"],
)
def test_every_interface_trains(env, settings):
    if env == FORAGING:
        pytest.importorskip("lbforaging")
    run = train("mappo", env, steps=160, eval_episodes=2, normalize_observations=True, **settings)
    assert run.summary["updates"] >= 4
    assert np.isfinite(float(metrics(run.path)[-1]["loss"]))


@pytest.mark.parametrize("central", [False, True])
def test_an_own_loop(central):
    teams = pa.make_teams(TeamCue, 8, seed=0)
    model = ActorCritic(2, 2, [16], has_value=not central)
    critic = [CentralValue(2, teams.spaces.state_size, 2, [16])] * central
    algorithm = (MAPPO if central else IPPO)(model, *critic, lr=0.01, epochs=2)
    options = {"obs_last_action": False, "obs_agent_id": False, "seed": 0}
    agent = pa.TeamPolicyAgent(algorithm, teams.spaces, **options)
    for turn in range(50):
        agent.learn(pa.rollout(agent, teams, range(8 * turn, 8 * turn + 8)))
    assert pa.evaluate(agent, TeamCue, episodes=20).mean_return == 2
    assert agent.predict([[1, 0], [-1, 0]]).tolist() == [1, 0]
    assert agent.sample([[1, 0], [-1, 0]], [[1, 0], [0, 1]]).tolist() == [0, 1]
    with pytest.raises(pa.UserError, match="rollout"):
        agent.learn([])
