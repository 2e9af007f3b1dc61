"""Reading and writing settings as YAML."""

import io
import re
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent

from parl_agents.decoding import decoded
from parl_agents.errors import UserError

MAX_FILE_BYTES = 100_000
MAX_NESTING = 20


def read_settings_file(path: Path) -> dict[Any, Any]:
    if not path.is_file():
        raise UserError(f"There is no settings file {path}. Check the path and the current folder.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a settings file.")
    return parse_yaml(decoded(path.read_bytes()).replace("\N{NO-BREAK SPACE}", " "), str(path))


def parse_yaml(text: str, origin: str) -> dict[Any, Any]:
    try:
        _check_size(text, origin)
        content = _yaml().load(text)
    except (YAMLError, ValueError, TypeError) as error:
        if isinstance(error, UserError):
            raise
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or error
        raise UserError(f"Cannot read {origin}{line}: {problem}. {_HOW}") from None
    if not isinstance(content, dict):
        raise UserError(f"{origin} holds no settings. {_HOW}")
    return _with_python_words(content, origin)


def to_yaml(settings: dict[str, Any]) -> str:
    text = io.StringIO()
    _yaml().dump(settings, text)
    return text.getvalue()


_HOW = "Write each as `name: value`, with an ASCII colon and a space after it."


class _Constructor(SafeConstructor):
    def check_mapping_key(
        self, node: Any, key_node: Any, mapping: Any, key: Any, value: Any
    ) -> bool:
        """A line may stand twice if it says the same, as in pymarl2's and EPyMARL's files."""
        is_repeat = isinstance(value, str | int | float) and mapping.get(key) == value
        return is_repeat or super().check_mapping_key(node, key_node, mapping, key, value)


def _yaml() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _Constructor
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    return yaml


def _check_size(text: str, origin: str) -> None:
    """A few hundred bytes of nested aliases can stand for billions of values."""
    depth = aliases = 0
    for event in _yaml().parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        aliases += isinstance(event, AliasEvent)
        if max(depth, aliases) > MAX_NESTING:
            raise UserError(f"{origin} has over {MAX_NESTING} levels or aliases. Flatten it.")


def _with_python_words(value: Any, origin: str, depth: int = 0) -> Any:
    """`None` is a string in YAML, and so is `{a:1}`'s key; nobody means them so."""
    if depth > MAX_NESTING:
        raise UserError(f"{origin} refers to itself. Remove the alias.")
    if isinstance(value, list):
        return [_with_python_words(part, origin, depth + 1) for part in value]
    if isinstance(value, dict):
        if any(part is None and re.search("[:=]", str(key)) for key, part in value.items()):
            raise UserError(f"Cannot read {origin}. {_HOW}")
        return {key: _with_python_words(part, origin, depth + 1) for key, part in value.items()}
    return None if value == "None" else value
