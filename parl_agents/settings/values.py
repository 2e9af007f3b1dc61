"""Turns names and values, as people type them, into the types that the schema declares."""

import functools
import os
import re
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec import inspect

from parl_agents.errors import UserError, suggestion
from parl_agents.settings.files import parse_yaml
from parl_agents.settings.schema import RunConfig

_WORDS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


class Setting(NamedTuple):
    name: str
    annotation: Any
    kind: inspect.Type  # The annotation without its None and its description.
    optional: bool
    default: Any
    description: str

    @property
    def expected(self) -> str:
        """What a value must be, in words."""
        match self.kind:
            case inspect.BoolType():
                text = "true or false"
            case inspect.IntType(ge=least, le=most) if most is not None:
                text = f"a whole number from {least}" + (f" to {most:,}" if most < 10**9 else " up")
            case inspect.FloatType(gt=above, ge=least, le=most) if most and not least:
                low = "from 0" if above is None else "above 0"
                text = f"a number {low}" + (f", up to {most:g}" if most <= 1 else "")
            case inspect.FloatType():
                text = "a number"
            case inspect.VarTupleType(item_type=inspect.FloatType()):
                text = "a number, or a list of them"
            case inspect.VarTupleType():
                text = "a list of up to 64 whole numbers from 1 to 65,536, such as 64,64"
            case _:
                text = self.description
        return f"{text}, or none" if self.optional else text


@functools.cache
def settings_of(schema: type[RunConfig]) -> dict[str, Setting]:
    """A subclass may describe a setting anew, or change only its default."""
    settings, defaults = {}, schema()
    bases = [base for base in reversed(schema.__mro__) if issubclass(base, RunConfig)]
    for field in (field for base in bases for field in msgspec.structs.fields(base)):
        info = inspect.type_info(field.type)
        described = info.types[0] if isinstance(info, inspect.UnionType) else info
        if not isinstance(described, inspect.Metadata) or field.name in schema.WITHOUT:
            continue
        assert described.extra_json_schema
        settings[field.name] = Setting(
            field.name,
            field.type,
            described.type,
            described is not info,
            getattr(defaults, field.name),
            described.extra_json_schema["description"],
        )
    return settings


def canonical_name(key: Any) -> str:
    return str(key).strip().lower().replace("-", "_")


def convert(given: Mapping[Any, Any], schema: type[RunConfig], origin: str = "") -> dict[str, Any]:
    settings, values = settings_of(schema), {}
    for key, raw in given.items():
        name = canonical_name(key)
        if name not in settings:
            raise UserError(f"Unknown setting '{key}'{origin}.{suggestion(name, settings)}")
        if name in values:
            raise UserError(f"The setting {name} is given twice{origin}. Keep one.")
        setting = settings[name]
        try:
            values[name] = msgspec.convert(_tidy(raw, setting), setting.annotation, strict=False)
        except msgspec.ValidationError:
            raise UserError(
                f"{name}{origin} must be {setting.expected}, not {reprlib.repr(raw)}."
            ) from None
    return values


def _tidy(value: Any, setting: Setting) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    is_list = isinstance(setting.kind, inspect.VarTupleType)
    if not isinstance(value, str):
        return [value] if is_list and isinstance(value, int | float) else value
    word = value.strip().lower()
    if setting.optional and word in ("none", "null"):
        return None
    if is_list:
        return [part for part in re.split(r"[\s,，\[\]()]+", word) if part]  # noqa: RUF001
    match setting.kind:
        case inspect.BoolType():
            return _WORDS.get(word, word)
        case inspect.IntType() | inspect.FloatType():
            return _number(word)
        case inspect.DictType():
            return parse_yaml(value, setting.name)
        case inspect.LiteralType() | inspect.StrType(pattern=str()):
            return word
    return value.strip()


def _number(word: str) -> Any:
    try:
        return int(word) if word.isdigit() else float(word)
    except ValueError:
        return word
