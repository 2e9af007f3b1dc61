"""Each kind of multi-agent environment, as the trainers see it."""

import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, Tuple

from parl_agents.errors import NonFiniteError, UserError
from parl_agents.teams.base import Ending, TeamSpaces
from parl_agents.teams.make import is_built_in, make_teams

EXAMPLE = f"{Path(__file__).resolve().parents[1] / 'examples' / 'own_team_env.py'}:Switches"
FORAGING = "lbforaging:Foraging-8x8-2p-2f-coop-v3"
END, CUT = Ending(True, {}), Ending(False, {})


def started(env, count=1, kwargs=None, **options):
    teams = make_teams(env, count, kwargs, seed=0, **options)
    teams.reset(range(count))
    return teams


def step(teams, *actions, running=None):
    rows = np.array(actions) if actions else teams.mask.argmax(axis=2)
    rewards, endings = teams.step(rows, np.array(running or [True] * len(teams)))
    return rewards.tolist(), endings


def play(teams, seed=0):
    """One random episode of the first copy: all its observations, and its ending."""
    rng, seen, endings = np.random.default_rng(seed), [], {}
    teams.reset([seed])
    while not endings:
        seen.append(teams.obs[0].tolist())
        _, endings = step(teams, *(rng.random(teams.mask.shape) * teams.mask).argmax(axis=2))
    return seen, endings[0]


class Pair(gymnasium.Env):
    """Tuple spaces. `returns` replaces parts of what `step` returns."""

    observation_space = Tuple([Box(-9, 9, (2,))] * 2)
    action_space = Tuple([Discrete(3, start=-1)] * 2)
    closed = False

    def __init__(self, **returns):
        self.returns = returns

    def reset(self, seed=None, options=None):
        return (np.full(2, seed), np.zeros(2)), {}

    def step(self, actions):
        obs = tuple(np.full(2, action) for action in actions)
        usual = {"obs": obs, "reward": [1, 2], "terminated": False, "truncated": False, "info": {}}
        return tuple((usual | self.returns).values())

    def close(self):
        self.closed = True


class Leavers:
    """Unlike agents. The scout is terminated at step 1, and the base's episode ends at step 2."""

    possible_agents = ("scout", "base")

    def __init__(self, end="truncated"):
        self.end = end

    def observation_space(self, agent):
        masked = Dict(observation=Box(0, 9, (1,)), action_mask=Box(0, 1, (2,)))
        return masked if agent == "scout" else Discrete(3, start=5)

    def action_space(self, agent):
        return Discrete(2, start=-1) if agent == "scout" else Discrete(3)

    def reset(self, seed=None):
        self.agents, self.received = list(self.possible_agents), []
        scout = {"observation": np.array([4.0]), "action_mask": [0, 1]}
        return {"base": 5, "scout": scout}, {"base": {"action_mask": [1, 0, 1]}, "scout": {}}

    def step(self, actions):
        self.received.append(actions)
        if "scout" in self.agents:
            self.agents = ["base"]
            obs = {"scout": {"observation": [9], "action_mask": [0, 0]}, "base": 6}
            return obs, {"scout": 1, "base": 2}, {"scout": True}, {}, {}
        self.agents = []
        flags = ({"base": self.end == kind} for kind in ("terminated", "truncated"))
        return {"base": 7}, {"base": 4}, *flags, {"base": {"score": 3, "note": "text"}}


class Relay:
    """PyMARL's interface. The episode ends at step 2 with `last_info`."""

    def __init__(self, seed, last_info=None, limit=2, obs=((1,), (2,)), mask=((1, 0), (0, 1))):
        self.given_seed, self.last_info, self.limit = seed, last_info or {}, limit
        self.get_obs, self.get_avail_actions = lambda: obs, lambda: mask

    def get_env_info(self):
        sizes = {"n_agents": 2, "n_actions": 2, "obs_shape": (1,), "state_shape": 3}
        return sizes | {"episode_limit": self.limit}

    def reset(self):
        self.steps = 0

    def step(self, actions):
        self.steps += 1
        return 6, self.steps == 2, self.last_info

    def get_state(self):
        return [self.steps] * 3

    def close(self):
        raise NotImplementedError


def test_two_step_game_follows_the_first_agent():
    teams = started("game/two_step", 5)
    assert step(teams, [0, 1], [1, 0], [1, 0], [1, 1], [1, 1]) == ([0] * 5, {})
    assert teams.state[:2].tolist() == teams.obs[:2, 1].tolist() == [[0, 1, 0], [0, 0, 1]]
    last = step(teams, [0, 0], [0, 0], [0, 1], [1, 1], [1, 1], running=[True] * 4 + [False])
    assert last == ([7, 0, 1, 8, 0], dict.fromkeys(range(4), END))
    teams.reset([0])
    assert teams.state[[0, 4]].tolist() == [[1, 0, 0], [0, 0, 1]]


def test_matrix_game():
    rewards, endings = step(started("game/matrix", 9), *np.ndindex(3, 3))
    assert rewards == [8, -12, -12, -12, 0, 0, -12, 0, 0]
    assert endings == dict.fromkeys(range(9), END)


def test_a_batched_environment_is_cut_in_each_episode():
    teams = started("game/two_step", 2, max_episode_steps=1)
    assert teams.episode_limit == 1
    for _ in range(2):
        assert step(teams, [1, 0], [1, 0], running=[True, False]) == ([0, 0], {0: CUT})
        assert teams.state.tolist() == [[0, 0, 1], [1, 0, 0]]
        teams.reset([0])


@pytest.mark.parametrize(("team_reward", "expected"), [("sum", 3), ("mean", 1.5)])
def test_tuple_spaces(team_reward, expected):
    teams = started(Pair, 2, team_reward=team_reward)
    assert step(teams, [0, 2], [0, 2], running=[True, False]) == ([expected, 0], {})
    assert teams.state.tolist() == [[-1, -1, 1, 1], [1, 1, 0, 0]]


@pytest.mark.parametrize(
    ("returns", "limit", "endings"),
    [
        ({"terminated": True}, 1, {0: END}),
        ({"truncated": np.True_}, None, {0: CUT}),
        ({"terminated": [True, False]}, None, {}),
        ({"terminated": [True, True]}, None, {0: END}),
        ({"terminated": [True, False], "truncated": [False, True]}, None, {0: CUT}),
        ({"info": {"won": np.True_, "name": "x"}}, 1, {0: Ending(False, {"won": 1})}),
    ],
)
def test_ends_and_cuts(returns, limit, endings):
    assert step(started(Pair, 1, returns, max_episode_steps=limit))[1] == endings


@pytest.mark.parametrize(
    ("done", "info", "terminated"),
    [
        ([False, False], {}, []),
        ([True] * 2, {}, [True]),
        (True, {"TimeLimit.truncated": 1}, [False]),
    ],
)
def test_four_values_from_step(done, info, terminated):
    class Old(Pair):
        def step(self, actions):
            return np.zeros((2, 2)), [0, 0], done, info

    assert [ending.terminated for ending in step(started(Old))[1].values()] == terminated


def test_a_mask_may_be_empty_at_the_end_and_does_not_outlast_it():
    teams = started(Pair, 1, {"terminated": True, "info": {"action_mask": [[0, 0, 0], [0, 1, 1]]}})
    step(teams)
    assert teams.mask[0].tolist() == [[1, 0, 0], [0, 1, 1]]
    teams.reset([0])
    assert teams.mask.all()


def test_unlike_agents_that_leave_early():
    env = Leavers()
    teams = started(env, team_reward="mean")
    assert teams.spaces == TeamSpaces(n_agents=2, n_actions=3, obs_size=3, state_size=6)
    assert teams.state[0].tolist() == [4, 0, 0, 1, 0, 0]
    assert teams.mask[0].tolist() == [[0, 1, 0], [1, 0, 1]]
    assert step(teams, [1, 2]) == ([1.5], {})
    assert teams.obs[0].tolist() == [[0, 0, 0], [0, 1, 0]]
    assert teams.mask[0].tolist() == [[1, 0, 0], [1, 1, 1]]
    assert step(teams, [0, 1]) == ([2], {0: Ending(False, {"score": 3})})
    assert teams.obs[0, 1].tolist() == [0, 0, 1]
    assert env.received == [{"scout": 0, "base": 2}, {"base": 1}]
    assert play(started(Leavers("terminated")))[1].terminated


def test_an_environment_s_own_state_is_used():
    class WithState(Leavers):
        def state(self):
            return [[len(self.agents)], [8]]

    teams = started(WithState)
    step(teams)
    assert teams.state.tolist() == [[1, 8]]


@pytest.mark.parametrize("timed_out", [False, True])
def test_pymarl_interface(timed_out):
    info = {"episode_limit": timed_out}
    teams = started(Relay, 1, {"last_info": info}, team_reward="mean")
    assert (teams.spaces, teams.episode_limit) == (TeamSpaces(2, 2, 1, 3), 2)
    assert step(teams) == ([6], {})
    assert step(teams) == ([6], {0: Ending(not timed_out, info)})
    assert (teams.state.tolist(), teams.mask.tolist()) == ([[2, 2, 2]], [[[1, 0], [0, 1]]])
    teams.close()


def test_pymarl_environments_are_seeded_in_the_way_that_they_offer():
    class Reseeded(Relay):
        def seed(self, seed=None):
            self.given_seed = seed

    def seeds(teams):
        return [team.env.given_seed for team in teams.teams]

    made, other_run = started(Relay, 2), make_teams(Relay, 2, {}, seed=1)
    assert len({*seeds(made), *seeds(other_run)}) == 4
    assert seeds(started(Relay, 2, {"seed": 7})) == [7, 8]
    reseeded = started(Reseeded, 2)
    assert seeds(reseeded) == [0, 1]
    assert (made.repeatable, reseeded.repeatable) == (False, True)


def test_only_environments_made_here_are_closed():
    mine, made = Pair(), Pair()
    started(mine).close()
    started(lambda: made).close()
    assert (mine.closed, made.closed) == (False, True)


def test_the_example_can_be_won():
    teams = started(EXAMPLE, 1, {"length": 3})
    assert step(teams, [1, 0]) == ([0], {})
    assert teams.obs[0].tolist() == [[1, 0, 0, 0, 1, 0], [0, 1, 0, 1, 0, 0]]
    assert teams.mask[0].tolist() == [[1, 0, 1], [1, 1, 1]]
    assert step(teams, [0, 2]) == ([1], {0: Ending(True, {"opened": 1})})


@pytest.mark.parametrize(
    ("package", "name", "spaces", "limit", "ending"),
    [
        ("lbforaging", FORAGING, TeamSpaces(2, 6, 12, 24), 50, END),
        ("lbforaging", "Foraging-5x5-4p-2f-coop-v3", TeamSpaces(4, 6, 18, 72), 50, END),
        ("mpe2", "pz-mpe-simple-spread-v3", TeamSpaces(3, 5, 18, 54), 25, CUT),
        ("mpe2", "pz-mpe-simple-speaker-listener-v4", TeamSpaces(2, 5, 11, 14), 25, CUT),
    ],
)
def test_real_packages_repeat_an_episode_from_its_seed(package, name, spaces, limit, ending):
    pytest.importorskip(package)
    teams = make_teams(name, 1, {}, seed=0)
    assert (teams.spaces, teams.episode_limit) == (spaces, limit)
    first = play(teams)
    assert (len(first[0]), first[1]) == (limit, ending)
    for _ in range(2):  # The second time, the agents stand just where they are to start.
        teams.reset([0])
        assert teams.obs[0].tolist() == first[0][0]
    assert play(teams) == first != play(teams, seed=1)


def test_foraging_is_cut_by_a_shorter_limit():
    pytest.importorskip("lbforaging")
    seen, ending = play(started(FORAGING, max_episode_steps=7))
    assert (len(seen), ending) == (7, CUT)


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("CartPole-v1", {}, "single-agent .* dqn"),
        ("game/twostep", {}, "Did you mean 'two_step'"),
        ("game/matrix", {"size": 3}, "takes no arguments"),
        (object, {}, "Expected a multi-agent environment"),
        (Leavers, {"ending": 1}, "unexpected keyword argument 'ending'"),
        (Pair, {"obs": (np.zeros(2), np.zeros(1))}, r"agent 1 .* shape \(2,\).* shape \(1,\)"),
        (Pair, {"obs": (np.zeros(2),)}, "one observation for each of the 2 agents"),
        (Pair, {"reward": [1, 2, 3]}, "one for each of the 2 agents"),
        (Pair, {"reward": "1"}, "one number as the reward"),
        (Pair, {"info": None}, r"step\(\) to return \(obs, rewards"),
        (Pair, {"info": {"action_mask": [[1], [1]]}}, r"mask of shape \(3,\)"),
        (Relay, {"mask": [[1, 1], [0, 0]]}, "agent 1 has an empty action mask"),
        (Relay, {"mask": [1, 1]}, r"get_avail_actions\(\) .* shape \(2, 2\)"),
        (Relay, {"obs": [[1], [2, 3]]}, r"get_obs\(\) .* shape \(2, 1\)"),
        (Relay, {"limit": 1}, "past its episode_limit of 1"),
    ],
)
def test_faults_are_named(env, kwargs, message):
    with pytest.raises(UserError, match=message):
        step(started(env, 1, kwargs))


@pytest.mark.parametrize(
    ("returns", "message"),
    [
        ({"obs": [[0, 0], [np.nan, 0]]}, r"nan in the observations, at index \[1, 0\]"),
        ({"reward": [np.inf, 0]}, r"reward \[inf, 0\]"),
    ],
)
def test_numbers_that_are_not_finite(returns, message):
    with pytest.raises(NonFiniteError, match=message):
        step(started(Pair, 1, returns))


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        ("mpe2.simple_speaker_listener_v4:env", {}, "AEC environment.* parallel_env"),
        ("pz-mpe-simple-spread-v3", {"continuous_actions": True}, "'agent_0' is continuous"),
        ("pz-mpe-simple-spred-v3", {}, "Did you mean 'simple_spread_v"),
    ],
)
def test_unsuitable_pettingzoo_environments(env, kwargs, message):
    pytest.importorskip("mpe2")
    with pytest.raises(UserError, match=message):
        started(env, 1, kwargs)


def test_bad_options():
    one = Pair()
    with pytest.raises(UserError, match="cannot be 2 copies"):
        started(one, 2)
    with pytest.raises(UserError, match="the same object each time"):
        started(lambda: one, 2)
    with pytest.raises(UserError, match="'sum' or 'mean'"):
        started(Pair, team_reward="max")
    with pytest.raises(UserError, match="no replays"):
        started(Pair).start_recording()


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rware", None)
    with pytest.raises(UserError, match="pip install rware"):
        started("rware:rware-tiny-2ag-v2")


def test_built_in_names_reach_only_environments_of_known_packages():
    known = [
        r"battle/C:\maps\mine.yaml",
        "sc2/3m",
        "game/matrix",
        FORAGING,
        "rware:rware-tiny-2ag-v2",
    ]
    known += ["pz-mpe-simple-spread-v3", "pettingzoo.sisl.pursuit_v4:parallel_env"]
    own = [EXAMPLE, "<Pair>", "mine:Foraging-v3", "lbforaging:register", "battle/mine.py:Env"]
    own += ["lbforaging.py:Foraging-v3", "mpe2_mine.simple_v3:parallel_env", "rware-x.py:Env"]
    assert [name for name in known + own if is_built_in(name)] == known


def test_making_a_game_imports_no_heavy_or_optional_package():
    code = (
        "import sys; from parl_agents.teams.make import make_teams; "
        "make_teams('game/matrix', 1, seed=0); "
        "print({'paddle', 'numba', 'pettingzoo', 'lbforaging', 'smac'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
