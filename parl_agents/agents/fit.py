"""Makes a run's settings say what its user's own Model and Algorithm really do.

A preset's setting that they cannot take is dropped. One that the user chose is refused.
"""

from collections.abc import Collection

import paddle

from parl_agents.agents.construct import accepts, classes_of, fit
from parl_agents.agents.dqn import overrides_learn, size_of_input
from parl_agents.algorithms import DQN
from parl_agents.models import QNetwork
from parl_agents.parts import Parts
from parl_agents.settings.resolve import environment_preset
from parl_agents.settings.schema import DQNConfig

MODEL_SETTINGS = ("hidden", "dueling", "noisy", "quantiles", "recurrent")
ALGORITHM_SETTINGS = ("gamma", "lr", "double", "td_loss", "max_grad_norm", "adam_eps", "target_tau")


def fit_to_classes(config: DQNConfig, parts: Parts, chosen: Collection[str]) -> DQNConfig:
    algorithm, model = classes_of(parts, DQN, model=QNetwork).values()
    unused_widths = DQNConfig(**environment_preset(DQNConfig, config.env)).hidden
    real = {
        "hidden": unused_widths,
        "dueling": False,
        "noisy": False,
        "quantiles": 0,
        "recurrent": False,
    }
    if isinstance(model, paddle.nn.Layer):
        real["recurrent"] = bool(size_of_input(model, "state"))
    real = {name: value for name, value in real.items() if not accepts(model, name)}
    config = fit(config, real, chosen, "Model", "add it to its constructor")
    if not overrides_learn(algorithm):
        return config
    real = {"n_step": 1, "prioritized": False, "noisy": False, "recurrent": False}
    return fit(config, real, chosen, "learn()", "override loss() instead")
