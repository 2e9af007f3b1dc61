"""Writes recorded battles as a web page that needs no other file, and as a GIF."""

import itertools
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from parl_agents.battle.drawing import COLOURS, Painter, letter
from parl_agents.battle.recording import Episode, Recorder
from parl_agents.battle.scenario import Scenario
from parl_agents.battle.units import HEAL, KINDS
from parl_agents.runs.files import atomically, writing

GIF_STEPS = 150  # A GIF takes whole episodes while they fit, and thins out a longer first one.
_STEP_MS, _LAST_STEP_MS = 120, 1200


def save(recorder: Recorder, folder: Path, gif: bool) -> list[Path]:
    scenario, episodes = recorder.scenario, recorder.played()
    page = _claim(folder, str(scenario.options.replay_prefix or scenario.map.name))
    try:
        with atomically(page) as draft, draft.open("w", encoding="utf-8", newline="") as file:
            file.writelines(_page(scenario, episodes))
    except BaseException:
        page.unlink()
        raise
    if not gif:
        return [page]
    _write_gif(scenario, episodes, page.with_suffix(".gif"))
    return [page, page.with_suffix(".gif")]


def _claim(folder: Path, prefix: str) -> Path:
    """Create an empty page under a new name, so that no other process takes the same."""
    stem = f"{prefix}_{time.strftime('%Y-%m-%d-%H-%M-%S')}"
    for attempt in itertools.count(1):
        page = folder / (f"{stem}.html" if attempt == 1 else f"{stem}_{attempt}.html")
        with writing(page):
            folder.mkdir(parents=True, exist_ok=True)
            try:
                if not page.with_suffix(".gif").exists():
                    page.touch(exist_ok=False)
                    break
            except FileExistsError:
                continue
    return page


def _page(scenario: Scenario, episodes: list[Episode]) -> Iterator[str]:
    """In pieces, as an episode's numbers take many times more memory than their text."""
    units = [
        {
            "kind": kind.replace("_", " "),
            "letter": letter(kind),
            "side": "ally" if index < scenario.n_allies else "enemy",
            "radius": KINDS[kind].radius,
            "health": KINDS[kind].max_health,
            "shield": KINDS[kind].max_shield,
            "heals": KINDS[kind].weapon == HEAL,
        }
        for index, kind in enumerate(scenario.kinds)
    ]
    field = {"map": scenario.map.name, "colours": COLOURS, "cells": scenario.cells.tolist()}
    template = Path(__file__).with_name("replay.html").read_text(encoding="utf-8")
    head, tail = template.split("{{data}}")
    yield head + _json(field | {"units": units}).removesuffix("}") + ',"episodes":['
    for number, episode in enumerate(episodes):
        shown = {
            "result": episode.result,
            "returns": np.cumsum(episode.rewards).round(2).tolist(),
            # In hundredths, rounded up so that a living unit never shows no health.
            "frames": np.ceil(np.stack(episode.frames) * 100).astype(int).tolist(),
        }
        yield "," * (number > 0) + _json(shown)
    yield "]}" + tail


def _json(data: Any) -> str:
    """With no "<" in it, a map's name cannot close the element that holds it."""
    return json.dumps(data, separators=(",", ":")).replace("<", "\\u003c")


def _write_gif(scenario: Scenario, episodes: list[Episode], path: Path) -> None:
    totals = itertools.accumulate(len(episode.frames) for episode in episodes)
    episodes = episodes[: max(1, sum(total <= GIF_STEPS for total in totals))]
    frames = np.concatenate([episode.frames for episode in episodes])
    painter, stride = Painter(scenario, frames[..., :2]), -(-len(frames) // GIF_STEPS)
    pictures, durations = [], []
    for number, episode in enumerate(episodes, 1):
        for frame in episode.frames[:-1:stride]:
            pictures.append(painter.paint(frame, f"Battle {number}"))
            durations.append(_STEP_MS)
        pictures.append(painter.paint(episode.frames[-1], f"Battle {number}: {episode.result}"))
        durations.append(_LAST_STEP_MS)
    with atomically(path) as draft:
        pictures[0].save(
            draft, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0
        )
