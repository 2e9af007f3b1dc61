"""Builds a DQN agent's three layers from a run's settings."""

import itertools
import math
from collections.abc import Callable
from typing import Any

import paddle

from parl_agents.agents.construct import (
    begin_building,
    classes_of,
    construct,
    construct_model,
    settings_among,
)
from parl_agents.agents.dqn import DQNAgent, size_of_input
from parl_agents.agents.fit import ALGORITHM_SETTINGS, MODEL_SETTINGS
from parl_agents.algorithms import DQN
from parl_agents.errors import UserError
from parl_agents.memory import require_memory
from parl_agents.models import QNetwork
from parl_agents.parts import Parts
from parl_agents.schedules import Schedule
from parl_agents.settings.schema import DQNConfig
from parl_agents.spaces import Spaces


def build_agent(config: DQNConfig, spaces: Spaces, parts: Parts, device: str = "cpu") -> DQNAgent:
    classes = classes_of(parts, DQN, model=QNetwork)
    begin_building(config, device)
    _require_room(config, spaces)
    settings = settings_among(config, MODEL_SETTINGS)
    model = construct_model(classes["model"], sizes_of(spaces), settings)
    settings = settings_among(config, ALGORITHM_SETTINGS)
    algorithm = construct(classes["algorithm"], {"model": model}, settings)
    algorithm.target_sync_updates = None  # The run syncs by steps or episodes.
    exponential = config.epsilon_schedule == "exponential"
    agent = DQNAgent(
        algorithm,
        spaces,
        epsilon=Schedule(
            config.epsilon_start, config.epsilon_end, config.epsilon_decay_steps, exponential
        ),
        epsilon_hold_steps=config.epsilon_hold_steps,
        normalize_observations=config.normalize_observations,
        compile=config.compile,
        seed=config.seed,
    )
    agent.config = config
    agent.train()
    return agent


def probe_model(agent: DQNAgent, config: DQNConfig) -> float:
    """Check the model's output on one observation, and estimate the operations in an update."""
    assert agent.spaces
    model, found = agent.alg.model, []
    columns = {k: v for k, v in agent.spaces.example(1).items() if k != "mask"}
    form = "It should return one value for each action."
    operations = trial(model, agent.spaces, lambda: found.append(agent.probe(columns)), form)
    name, (q,) = type(model).__name__, found
    if list(q.shape) != [1, agent.spaces.n_actions]:
        raise UserError(
            f"Expected {name} to return shape [batch, {agent.spaces.n_actions}], one value for "
            f"each action, but for a batch of 1 it returned {list(q.shape)}."
        )
    promised = {"recurrent": agent.state_size, "noisy": size_of_input(model, "noise")}
    if idle := [
        switch for switch, size in promised.items() if getattr(config, switch) and not size
    ]:
        raise UserError(
            f"{name} takes `{idle[0]}` but lacks the size and the input that go with it. "
            "See docs/extending.md, or drop the setting."
        )
    rows = config.batch_size * (config.sequence_length if config.recurrent else 1)
    return 2.0 * (4 + config.double) * rows * operations


def trial(model: paddle.nn.Layer, spaces: Spaces, run: Callable[[], None], form: str) -> int:
    """Try the Model through `run`, and count its products for one observation."""
    products = {}

    def count(layer: paddle.nn.Layer, _: Any, output: paddle.Tensor) -> None:
        products[id(layer)] = math.prod(layer.weight.shape) * (math.prod(output.shape[2:]) - 1)

    convolutions = (layer for layer in model.sublayers() if isinstance(layer, paddle.nn.Conv2D))
    hooks = [layer.register_forward_post_hook(count) for layer in convolutions]
    try:
        run()
    except Exception as error:
        raise UserError(
            f"{type(model).__name__} fails on a batch of observations of shape "
            f"{sizes_of(spaces)['obs_shape']}. {form}\n"
            f"{type(error).__name__}: {str(error).strip()[:400]}"
        ) from error
    finally:
        for hook in hooks:
            hook.remove()
    return sum(math.prod(weights.shape) for weights in model.parameters()) + sum(products.values())


def sizes_of(spaces: Spaces) -> dict[str, Any]:
    """A Model's arguments: a number of features, an image's (C, H, W) or a dict of shapes."""
    shapes = spaces.encoded_shapes
    shape: Any = shapes
    if len(shapes) == 1:
        (shape,) = shapes.values()
        shape = shape[0] if len(shape) == 1 else shape
    return {"obs_shape": shape, "n_actions": spaces.n_actions}


def _require_room(config: DQNConfig, spaces: Spaces) -> None:
    features = spaces.encoded_shapes.get("features", (0,))[0]
    widths = [features, *config.hidden, spaces.n_actions * (config.quantiles or 1)]
    floats = 12 * sum(map(math.prod, itertools.pairwise(widths)))
    floats += 6 * config.batch_size * (sum(widths) + config.quantiles**2)
    require_memory(4 * floats, "An update", "Lower hidden or batch_size.")
