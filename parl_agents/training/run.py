"""What `train` returns."""

import dataclasses
from pathlib import Path
from typing import Any


@dataclasses.dataclass(frozen=True)
class Run:
    agent: Any = dataclasses.field(repr=False)
    config: Any = dataclasses.field(repr=False)
    path: Path
    summary: dict[str, Any]
