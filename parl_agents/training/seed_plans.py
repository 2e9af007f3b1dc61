"""A plan for each seed, in `PARENT/seed-N`. Making them refuses what `train` refuses at once."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

import msgspec

from parl_agents.errors import UserError
from parl_agents.parts import Parts, shell_line
from parl_agents.runs.folder import RunFolder
from parl_agents.settings.values import canonical_name, convert
from parl_agents.training.plan import Plan, make_plan


@dataclasses.dataclass(frozen=True)
class Request:
    seeds: list[int]
    parts: Parts
    config_file: str | Path | None
    preset: str | None
    settings: dict[str, Any]

    def __post_init__(self) -> None:
        if "seed" in map(canonical_name, self.settings):
            raise UserError("seed and seeds both choose the seed. Drop one.")

    def new_plans(self, out: str | Path | None) -> list[Plan]:
        first = self._plan(self.seeds[0], resume=None)
        plans = [_for_seed(first, seed) for seed in self.seeds]
        parent = RunFolder.unused(first.config) if out is None else RunFolder(out)
        if _stored_seeds(parent.path):
            raise UserError(
                f"{parent.path} already holds seeds. Choose another --out, or go on with them and "
                f"add more: --resume {parent.path}"
            )
        parent.require_empty()
        return [_placed(plan, parent.path) for plan in plans]

    def resumed_plans(self, parent: Path) -> list[Plan]:
        """A seed that has not begun takes the settings of one that has."""
        if not (stored := _stored_seeds(parent)):
            raise UserError(
                f"{parent} holds no seeds. Name the folder that has seed-N in it or, to go on "
                "with one run, drop --seeds."
            )
        wanted = [seed for seed in self.seeds if seed in stored] or stored[:1]
        plans = {seed: self._plan(seed, _folder_of(parent, seed).path) for seed in wanted}
        return [
            plans.get(seed) or _placed(_for_seed(plans[wanted[0]], seed), parent)
            for seed in self.seeds
        ]

    def for_all_seeds(self, text: str, folder: Path) -> str:
        """Turns the command that resumes one seed's folder into the one that resumes all."""
        seeds = ",".join(map(str, self.seeds))
        every = shell_line(["--resume", str(folder.parent), "--seeds", seeds])
        return text.replace(shell_line(["--resume", str(folder)]), every)

    def _plan(self, seed: int, resume: Path | None) -> Plan:
        settings = self.settings | {"seed": seed}
        try:
            with contextlib.ExitStack() as cleanup:
                plan = make_plan(
                    self.parts, None, resume, self.config_file, self.preset, settings, cleanup
                )
        except UserError as error:
            if resume is None:
                raise
            raise type(error)(self.for_all_seeds(str(error), resume)) from None
        return dataclasses.replace(
            plan, checkpoint=None
        )  # It is large. The seed's process reads it.


def _folder_of(parent: Path, seed: int) -> RunFolder:
    return RunFolder(parent / f"seed-{seed}")


def _stored_seeds(parent: Path) -> list[int]:
    names = (path.parent.name.removeprefix("seed-") for path in parent.glob("seed-*/config.yaml"))
    return sorted(int(name) for name in names if name.isdecimal())


def _for_seed(plan: Plan, seed: int) -> Plan:
    config = msgspec.structs.replace(plan.config, **convert({"seed": seed}, type(plan.config)))
    return dataclasses.replace(plan, config=config, resumes=False)


def _placed(plan: Plan, parent: Path) -> Plan:
    folder = _folder_of(parent, plan.config.seed)
    folder.require_empty()
    return dataclasses.replace(plan, folder=folder)
