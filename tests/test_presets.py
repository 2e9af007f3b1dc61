"""The presets and the defaults reach their targets: `make test ARGS="-m slow"`."""

import pytest

import parl_agents as pa

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("env", "settings", "least"),
    [
        ("Acrobot-v1", {}, -100),
        ("MountainCar-v0", {}, -110),
        ("LunarLander-v3", {}, 200),
        ("FrozenLake-v1", {"env_kwargs": {"is_slippery": False}}, 1),
        ("Taxi-v4", {"target_return": 6}, 7),
    ],
)
def test_it_is_solved(env, settings, least):
    if env.startswith("Lunar"):
        pytest.importorskip("Box2D")
    assert pa.train("dqn", env, quiet=True, **settings).summary["eval_return"] >= least
