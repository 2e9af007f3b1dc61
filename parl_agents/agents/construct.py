"""Hands a run's settings to the constructors that take them."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

import msgspec
import paddle

from parl_agents.algorithms import Algorithm
from parl_agents.algorithms.optimizers import Adam, Optimizer, RMSprop
from parl_agents.errors import UserError
from parl_agents.models import ActorCritic, AgentNetwork, CentralValue, JointValue, QMixer, QNetwork
from parl_agents.models.base import move_to
from parl_agents.parts import Parts
from parl_agents.seeding import Purpose, Seeds
from parl_agents.settings.schema import RunConfig
from parl_agents.settings.values import settings_of
from parl_agents.user_code import resolve

Config = TypeVar("Config", bound=RunConfig)
_OUR_NETWORKS = (QNetwork, ActorCritic, CentralValue, AgentNetwork, QMixer, JointValue)


def accepts(factory: Any, name: str) -> bool:
    """`**kwargs` counts only in a subclass of ours, which can hand them on."""
    if isinstance(factory, paddle.nn.Layer) or not callable(factory):
        return False
    parameters = inspect.signature(factory).parameters
    if name in parameters:
        return name != "hidden" or not isinstance(parameters[name].default, int)  # Ours is a list.
    if not isinstance(factory, type) or all(
        p.kind is not p.VAR_KEYWORD for p in parameters.values()
    ):
        return False
    bases = [base for base in _OUR_NETWORKS if issubclass(factory, base)]
    return issubclass(factory, Algorithm) or any(accepts(base, name) for base in bases)


def classes_of(parts: Parts, built_in: type[Algorithm], **usual: Any) -> dict[str, Any]:
    """The Algorithm's class and, for each role in `usual`, a Model's class, factory or object."""
    given = {role: getattr(parts, role) for role in ("algorithm", *usual)}
    classes: dict[str, Any] = {"algorithm": built_in, **usual}
    for role, part in given.items():
        if part is not None and not (role == "algorithm" and part == built_in.NAME):
            classes[role] = resolve(part) if isinstance(part, str) else part
    own = classes["algorithm"]
    if not isinstance(own, type) or getattr(own, "NAME", None) != built_in.NAME:
        raise UserError(
            f"Expected a subclass of parl_agents.algorithms.{built_in.__name__}, not {own!r}."
        )
    return classes


def settings_among(config: RunConfig, names: Collection[str]) -> dict[str, Any]:
    known = settings_of(type(config))
    return {name: getattr(config, name) for name in names if name in known}


def begin_building(config: RunConfig, device: str) -> None:
    paddle.set_device(device)
    paddle.seed(Seeds(config.seed, Purpose.PADDLE)[0])


def construct(factory: Any, arguments: Mapping[str, Any], settings: Mapping[str, Any]) -> Any:
    """`arguments` go by position. Their names serve the message."""
    accepted = {name: value for name, value in settings.items() if accepts(factory, name)}
    name = getattr(factory, "__name__", factory)
    try:
        inspect.signature(factory).bind(*arguments.values(), **accepted)
    except TypeError as error:
        raise UserError(
            f"Cannot build {name}: {error}. It is built as {name}({', '.join(arguments)}), plus "
            "the settings that it names. Give other arguments a default."
        ) from None
    return factory(*arguments.values(), **accepted)


def construct_model(
    factory: Any, arguments: Mapping[str, Any], settings: Mapping[str, Any]
) -> paddle.nn.Layer:
    """An object is only moved to the current device. A factory may know its sizes by itself."""
    if isinstance(factory, paddle.nn.Layer):
        move_to(factory, paddle.get_device())
        return factory
    takes_sizes = any(name not in settings for name in inspect.signature(factory).parameters)
    model = construct(factory, arguments if takes_sizes else {}, settings)
    if not isinstance(model, paddle.nn.Layer):
        raise UserError(f"Expected a Model, but got {model!r}. Subclass parl_agents.models.Model.")
    return model


def fit(
    config: Config, real: Mapping[str, Any], chosen: Collection[str], owner: str, fix: str
) -> Config:
    """Record what the user's class really does. A setting that they chose otherwise is refused."""
    for name, value in real.items():
        if name in chosen and getattr(config, name) != value:
            raise UserError(f"Your {owner} does not take `{name}`. Drop the setting, or {fix}.")
    return msgspec.structs.replace(config, **real)


def fit_to_algorithm(
    config: Config, algorithm: Algorithm, names: Collection[str], chosen: Collection[str]
) -> Config:
    """`names` are the settings that an Algorithm is offered."""
    own, optimizer, usual = type(algorithm), algorithm.optimizer, type(config)()
    of_optimizer = {
        "lr": algorithm.lr,
        "max_grad_norm": getattr(optimizer, "max_grad_norm", None)
        or getattr(getattr(optimizer, "_grad_clip", None), "clip_norm", None),
        "optimizer": "rmsprop" if isinstance(optimizer, RMSprop) else "adam",
        "adam_eps": optimizer.eps if isinstance(optimizer, Adam) else config.adam_eps,
    }
    # What `**settings` hands to our own optimiser is lost if the class then sets another.
    is_ours = isinstance(optimizer, Optimizer)
    lost = () if is_ours else of_optimizer.keys() - inspect.signature(own).parameters.keys()
    real = {
        name: of_optimizer.get(name, getattr(algorithm, name, getattr(usual, name)))
        for name in names
        if name in lost or not accepts(own, name)
    }
    if "lr" in real or not is_ours or algorithm.lr != config.lr:
        real["lr_end"] = None
    if real.get("target_tau"):
        real |= {name: None for name in config.TARGET_SYNCS if name != "target_tau"}
    return fit(config, real, chosen, "Algorithm", "add it to its constructor")
