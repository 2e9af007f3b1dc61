"""Builds the three layers of A2C, A3C and PPO from a run's settings."""

import itertools
import math
from collections.abc import Collection
from typing import Any

import paddle

from parl_agents.agents.build import sizes_of, trial
from parl_agents.agents.construct import (
    accepts,
    begin_building,
    classes_of,
    construct,
    construct_model,
    fit,
    fit_to_algorithm,
    settings_among,
)
from parl_agents.agents.policy import PolicyAgent
from parl_agents.algorithms import A2C, A3C, PPO
from parl_agents.errors import UserError
from parl_agents.memory import require_memory
from parl_agents.models import ActorCritic
from parl_agents.parts import Parts
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.policy_schema import PolicyConfig
from parl_agents.settings.resolve import environment_preset
from parl_agents.spaces import Spaces

MODEL_SETTINGS = ("hidden", "activation", "recurrent", "initial_std")
ALGORITHM_SETTINGS = (
    "gamma", "lr", "gae_lambda", "value_weight", "entropy_weight", "normalize_advantages",
    "sequence_length", "max_grad_norm", "optimizer", "adam_eps", "rmsprop_decay", "rmsprop_eps",
    "clip", "epochs", "batch_size", "max_kl",
)  # fmt: skip
_ALGORITHMS = {algorithm.NAME: algorithm for algorithm in (A2C, A3C, PPO)}


def build_agent(
    config: PolicyConfig, spaces: Spaces, parts: Parts, device: str = "cpu"
) -> PolicyAgent:
    classes = _classes(config, parts)
    begin_building(config, device)
    _require_room(config, spaces)
    settings = settings_among(config, MODEL_SETTINGS) | {"continuous": spaces.continuous}
    model = construct_model(classes["model"], sizes_of(spaces), settings)
    agent = PolicyAgent(
        construct(
            classes["algorithm"], {"model": model}, settings_among(config, ALGORITHM_SETTINGS)
        ),
        spaces,
        normalize_observations=config.normalize_observations,
        normalize_rewards=config.normalize_rewards,
        compile=config.compile,
        seed=config.seed,
    )
    agent.config = config
    agent.train()
    return agent


def fit_to_classes(agent: PolicyAgent, parts: Parts, chosen: Collection[str]) -> PolicyConfig:
    """The settings, with what the user's own classes do in place of those that they do not take.
    One that the user chose is refused.
    """
    config, model = agent.config, _classes(agent.config, parts)["model"]
    usual = type(config)(**environment_preset(type(config), config.env))
    real = settings_among(usual, MODEL_SETTINGS) | {"recurrent": bool(agent.state_size)}
    idle = {name: value for name, value in real.items() if not accepts(model, name)}
    config = fit(config, idle, chosen, "Model", "add it to its constructor")
    if config.initial_std != usual.initial_std and not agent.spaces.continuous:
        raise UserError("initial_std does nothing with discrete actions. Drop it.")
    if config.recurrent and not agent.state_size:
        raise UserError(
            f"{type(agent.alg.model).__name__} takes `recurrent` but has no state_size. See "
            "docs/policy-gradients.md, or drop the setting."
        )
    return fit_to_algorithm(config, agent.alg, settings_among(config, ALGORITHM_SETTINGS), chosen)


def probe_model(agent: PolicyAgent, config: PolicyConfig) -> float:
    """Check the Model on two observations, and estimate the operations in an update."""
    spaces, model = agent.spaces, agent.alg.model
    returned = "a mean and a standard deviation, each" if spaces.continuous else "logits"
    form = f"It needs policy(obs) -> {returned} [batch, {spaces.n_actions}], and value(obs)."

    def run() -> None:
        columns = agent.example_inputs(2)
        batch = agent.alg.prepare({name: paddle.to_tensor(v) for name, v in columns.items()})
        with agent.evaluating(), paddle.no_grad():
            output = model.policy(agent.alg.features(batch))
        shape = list((output[0] if isinstance(output, tuple | list) else output).shape)
        if shape != [2, spaces.n_actions]:
            raise ValueError(f"For a batch of 2, policy() returned the shape {shape}.")
        agent.probe(columns)

    operations = trial(model, spaces, run, form)
    return 6.0 * (agent.alg.batch_size or config.rollout_steps * config.num_envs) * operations


def _classes(config: PolicyConfig, parts: Parts) -> dict[str, Any]:
    return classes_of(parts, _ALGORITHMS[base_of(config)], model=ActorCritic)


def _require_room(config: PolicyConfig, spaces: Spaces) -> None:
    widths = [spaces.encoded_shapes.get("features", (0,))[0], *config.hidden, spaces.n_actions]
    rows = config.rollout_steps * config.streams
    floats = 16 * sum(map(math.prod, itertools.pairwise(widths)))
    floats += 12 * min(rows, getattr(config, "batch_size", rows)) * sum(widths)
    require_memory(4 * floats, "An update", "Lower hidden, rollout_steps or batch_size.")
    row = sum(column.nbytes for column in spaces.example(1).values())
    require_memory(
        rows * (6 * row + 200), f"A rollout of {rows:,} steps", "Lower rollout_steps or num_envs."
    )
