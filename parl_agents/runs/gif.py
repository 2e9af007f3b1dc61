"""Records an environment's frames as a GIF."""

from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from PIL import Image

from parl_agents.errors import UserError
from parl_agents.runs.files import atomically, require_new_file

MAX_FRAMES = 1_000  # Past this, every other frame is dropped.
_SMALLEST_SIDE = 160
_FASTEST_MS = 20  # Browsers slow faster frames down.


class GifRecorder:
    def __init__(self, path: Path) -> None:
        require_new_file(path)
        self._path = path
        self._frames: list[Image.Image] = []
        self._seen = 0
        self._stride = 1

    def capture(self, env: gymnasium.Env[Any, Any]) -> None:
        if self._seen % self._stride == 0:
            self._frames.append(_picture(env))
            if len(self._frames) > MAX_FRAMES:
                self._frames, self._stride = self._frames[::2], 2 * self._stride
        self._seen += 1

    def save(self, frames_per_second: float) -> None:
        first, *rest = self._frames
        milliseconds = max(_FASTEST_MS, round(1000 * self._stride / frames_per_second))
        with atomically(self._path) as draft:
            first.save(
                draft, "GIF", save_all=True, append_images=rest, duration=milliseconds, loop=0
            )


def _picture(env: gymnasium.Env[Any, Any]) -> Image.Image:
    try:
        pixels = np.asarray(env.render())
    except (gymnasium.error.DependencyNotInstalled, NotImplementedError, AttributeError) as error:
        raise UserError(f"The environment cannot draw itself: {error!r}") from error
    if pixels.ndim != 3 or pixels.shape[2] not in (3, 4):
        raise UserError(
            f"A GIF needs render() to return an RGB array [H, W, 3], but it gave shape "
            f'{pixels.shape}. Make the environment with render_mode="rgb_array".'
        )
    is_shares = pixels.dtype.kind == "f" and pixels.max() <= 1
    image = Image.fromarray((pixels[..., :3] * (255 if is_shares else 1)).astype(np.uint8))
    zoom = -(-_SMALLEST_SIDE // min(image.size))
    image = image.resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    return image.quantize(method=Image.Quantize.FASTOCTREE)
