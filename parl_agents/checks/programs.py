"""Tells a training program from a factory of an agent, and calls each as it asks to be called."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from parl_agents.checks.agent_loop import train_agent
from parl_agents.checks.probe_env import OldProbeEnv, ProbeEnv
from parl_agents.checks.probes import ACTIONS, STATES
from parl_agents.errors import UserError

_FORMS = (
    "Write train(env, steps, gamma), which returns the policy; or make_agent(env, gamma) or "
    "make_agent(obs_dim, act_dim, gamma), which return an agent; or name an environment. Give "
    "every other parameter a default."
)
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_NAMES = {
    "env": ("env", "environment"),
    "steps": ("steps", "total_steps", "total_timesteps", "timesteps"),
    "gamma": ("gamma", "discount"),
    "obs_dim": ("obs_dim", "obs_size", "obs_shape", "state_dim", "state_size", "n_observations"),
    "act_dim": ("act_dim", "action_dim", "action_size", "n_actions", "num_actions"),
    "seed": ("seed",),
}


@dataclasses.dataclass
class Program:
    """Trains on a probe and returns the policy."""

    function: Callable[..., Any]
    parameters: dict[str, inspect.Parameter]  # By what each is given.
    takes_four_values: bool = False

    @property
    def has_own_loop(self) -> bool:
        return "steps" in self.parameters

    def __call__(self, env: ProbeEnv, seed: int) -> Any:
        given = {
            "env": OldProbeEnv(env) if self.takes_four_values else env,
            "steps": env.steps_asked,
            "gamma": env.probe.gamma,
            "obs_dim": STATES,
            "act_dim": ACTIONS,
            "seed": seed,
        }
        call = inspect.signature(self.function).bind_partial()
        call.arguments.update({p.name: given[role] for role, p in self.parameters.items()})
        made = self.function(*call.args, **call.kwargs)
        return made if self.has_own_loop else train_agent(made, env, env.steps_asked, seed)

    def describe(self) -> str:
        if not self.has_own_loop:
            return "an agent"
        return "a training program" + " with an old four-value loop" * self.takes_four_values


def as_program(subject: Any, name: str) -> Program | None:
    """None for what can only be an environment or a factory of one."""
    is_env = hasattr(subject, "step") and not hasattr(subject, "learn")
    if is_env or isinstance(subject, str):
        return None
    if not callable(subject):
        raise UserError(f"{name} is a {type(subject).__name__} object, not a function. {_FORMS}")
    signature = inspect.signature(subject)
    named = [p for p in signature.parameters.values() if p.kind not in _VARIADIC]
    required = [p for p in named if p.default is p.empty]
    parameters = _by_role(named)
    if not required and not parameters.keys() & {"env", "obs_dim"}:
        return None
    if len(required) == 3 and not parameters.keys() & {"obs_dim", "act_dim"}:
        by_place = dict(zip(("env", "steps", "gamma"), required, strict=True))
        if all(parameters.get(role, p) is p for role, p in by_place.items()):
            parameters |= by_place
    needed = {"gamma", "env"} if "steps" in parameters else {"gamma"}
    if needed - parameters.keys() or any(p not in parameters.values() for p in required):
        raise UserError(f"Cannot tell how to call {name}({', '.join(map(str, named))}). {_FORMS}")
    return Program(subject, parameters)


def _by_role(named: list[inspect.Parameter]) -> dict[str, inspect.Parameter]:
    """The first parameter that has one of a role's names. A later one keeps its default."""
    return {role: p for p in reversed(named) for role, names in _NAMES.items() if p.name in names}
