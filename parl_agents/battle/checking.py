"""Checks what users give, a map file or env_args, against its declared form."""

import os
import re
import reprlib
from typing import Any, TypeVar

import msgspec
import numpy as np

from parl_agents.errors import UserError, suggestion

Form = TypeVar("Form", bound=msgspec.Struct)


def checked(given: Any, form: type[Form], origin: str) -> Form:
    known = form.__struct_fields__
    if not isinstance(given, dict):
        raise UserError(
            f"{reprlib.repr(given)} in {origin} must be `name: value` pairs of {', '.join(known)}."
        )
    for key in given:
        if key not in known:
            hint = suggestion(str(key), known) or f" The names are {', '.join(known)}."
            raise UserError(f"Unknown name '{key}' in {origin}.{hint}")
    for field in msgspec.structs.fields(form):
        if field.required and field.name not in given:
            raise UserError(f"`{field.name}` is missing from {origin}. Add it.")
    try:
        return msgspec.convert({key: _plain(given[key]) for key in given}, form, strict=False)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `$.")
        name = re.split(r"\W", place)[0]
        raise UserError(
            f"{name} in {origin} cannot be {reprlib.repr(given.get(name))}. {problem}."
        ) from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    return os.fspath(value) if isinstance(value, os.PathLike) else value
