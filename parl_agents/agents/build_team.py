"""Builds a team's three layers from a run's settings."""

import math
from collections.abc import Collection
from typing import Any

import msgspec
import paddle

from parl_agents.agents.build_policy import ALGORITHM_SETTINGS as POLICY_SETTINGS
from parl_agents.agents.coma import COMAAgent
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
from parl_agents.agents.team import TeamAgent
from parl_agents.agents.team_policy import TeamPolicyAgent
from parl_agents.algorithms import COMA, IPPO, IQL, MAPPO, QMIX, QTRAN, VDN
from parl_agents.errors import UserError
from parl_agents.models import (
    ActorCritic,
    AgentNetwork,
    CentralValue,
    CounterfactualCritic,
    JointValue,
    QMixer,
)
from parl_agents.models.agent_network import AgentInputs, memory_size
from parl_agents.parts import Parts
from parl_agents.schedules import Schedule
from parl_agents.settings.algorithms import base_of
from parl_agents.settings.policy_schema import AnyTeamConfig, IPPOConfig
from parl_agents.teams.base import TeamSpaces

_ALGORITHMS = {
    algorithm.NAME: algorithm for algorithm in (IQL, VDN, QMIX, QTRAN, COMA, IPPO, MAPPO)
}
_CENTRAL_NETWORKS = {
    "qmix": QMixer,
    "qtran": JointValue,
    "coma": CounterfactualCritic,
    "mappo": CentralValue,
}
_SETTINGS = {
    "model": ("hidden", "recurrent", "activation"),
    "mixer": ("mixing_size", "hypernet_hidden", "joint_hidden", "joint_input", "critic_hidden"),
    "algorithm": (
        "critic_lr", "double", "td_lambda", "target_tau", "target_sync_updates", "opt_weight",
        "nopt_weight", "mask_before_softmax", *POLICY_SETTINGS,
    ),
}  # fmt: skip


def build_agent(
    config: AnyTeamConfig, spaces: TeamSpaces, parts: Parts, device: str = "cpu"
) -> TeamAgent | TeamPolicyAgent:
    classes = _classes(config, parts)
    begin_building(config, device)

    def network(role: str, sizes: dict[str, int], **optional: Any) -> paddle.nn.Layer:
        return construct_model(classes[role], sizes, _settings(config, role) | optional)

    inputs = AgentInputs(spaces, config.obs_last_action, config.obs_agent_id).size
    sizes = {"inputs": inputs, "n_actions": spaces.n_actions}
    networks = {"model": network("model", sizes, has_value=classes["mixer"] is None)}
    if classes["mixer"] is not None:
        networks["mixer"] = network(
            "mixer",
            {"n_agents": spaces.n_agents, "state_size": spaces.state_size},
            n_actions=spaces.n_actions,
            obs_size=spaces.obs_size,
            feature_size=memory_size(networks["model"]) or inputs,
            input_size=inputs,
            activation=getattr(config, "activation", "relu"),
        )
    algorithm = construct(classes["algorithm"], networks, _settings(config, "algorithm"))
    names = ("obs_last_action", "obs_agent_id", "normalize_observations", "compile", "seed")
    options = {name: getattr(config, name) for name in names}
    agent: TeamAgent | TeamPolicyAgent
    if isinstance(config, IPPOConfig):
        rewards = {k: getattr(config, k) for k in ("common_reward", "normalize_rewards")}
        agent = TeamPolicyAgent(algorithm, spaces, **rewards, **options)
    else:
        if not isinstance(algorithm, COMA):
            algorithm.target_sync_updates = None  # The run syncs by episodes.
        epsilon = Schedule(config.epsilon_start, config.epsilon_end, config.epsilon_decay_steps)
        kind = COMAAgent if isinstance(algorithm, COMA) else TeamAgent
        agent = kind(algorithm, spaces, epsilon=epsilon, **options)
    agent.config = config
    agent.train()
    return agent


def fit_to_classes(
    agent: TeamAgent | TeamPolicyAgent, parts: Parts, chosen: Collection[str]
) -> AnyTeamConfig:
    """The settings, with what the user's own classes do in place of those that they do not take.
    One that the user chose is refused.
    """
    config, classes = agent.config, _classes(agent.config, parts)
    real = msgspec.structs.asdict(type(config)()) | {
        "recurrent": "memory" in agent.example_inputs(0)
    }
    for role in ("model", "mixer"):
        idle = {k: real[k] for k in _settings(config, role) if not accepts(classes[role], k)}
        config = fit(config, idle, chosen, role, "add it to its constructor")
    return fit_to_algorithm(config, agent.alg, _settings(config, "algorithm"), chosen)


def probe(agent: TeamAgent | TeamPolicyAgent, slots: int) -> float:
    """Check the network on one team's inputs, and estimate the operations in an update."""
    model, spaces = agent.alg.model, agent.spaces
    name, shape = type(model).__name__, [spaces.n_agents, spaces.n_actions]
    form = (
        f"It needs forward(inputs) -> q or, with a memory_size, forward(inputs, memory) -> "
        f"(q, memory). Here inputs is {[spaces.n_agents, agent.alg.preprocess.size]} and q {shape}."
    )
    if agent.ON_POLICY:
        form = f"It needs policy(inputs) -> logits {shape} and, for IPPO, value(inputs)."
    try:
        q = agent.probe()
    except Exception as error:
        cause = f"{type(error).__name__}: {str(error).strip()[:400]}"
        raise UserError(f"{name} fails. {form}\n{cause}") from error
    if list(q.shape) != shape:
        raise UserError(f"{name} returned the shape {list(q.shape)}. {form}")
    weights = sum(math.prod(parameter.shape) for parameter in model.parameters())
    return 8.0 * slots * spaces.n_agents * weights


def _classes(config: AnyTeamConfig, parts: Parts) -> dict[str, Any]:
    base = base_of(config)
    model = ActorCritic if isinstance(config, IPPOConfig) else AgentNetwork
    return classes_of(parts, _ALGORITHMS[base], model=model, mixer=_CENTRAL_NETWORKS.get(base))


def _settings(config: AnyTeamConfig, role: str) -> dict[str, Any]:
    settings = settings_among(config, _SETTINGS[role])
    if not isinstance(config, IPPOConfig):
        settings.pop("batch_size", None)  # Of episodes, which the learner draws.
    return settings
