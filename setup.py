"""Builds parl-agents. The settings of ruff, mypy and pytest are in pyproject.toml."""

import importlib.metadata
import os
import re
import site
import sys
from pathlib import Path

from setuptools import find_packages, setup

# pip keeps any of these that it finds, and otherwise takes 3.3, the series that compiles.
PADDLE_CPU = "paddlepaddle>=2.6.2,<3.4"

DEPENDENCIES = [
    "anyascii>=0.3",
    "beautifulsoup4>=4.12",
    "cloudpickle>=3",
    "filelock>=3.12",
    "gymnasium>=1.1",
    "llvmlite>=0.45",
    "matplotlib>=3.8.4",
    "msgspec>=0.19",
    "numba>=0.62",
    "numpy>=2.2.5",  # In earlier ones, a view of a tensor is read-only.
    "onnx>=1.17",
    "onnxruntime>=1.20",
    "pillow>=10",
    "prettytable>=3.12",
    "psutil>=5.9",
    "python-dateutil>=2.8",
    "ruamel.yaml>=0.18",
    "safetensors>=0.8",  # Earlier ones hold up other threads while they write.
    "scipy>=1.13",
    "setuptools>=64",  # Paddle 2.6 imports it without declaring it.
    "tensorboardX>=2.6",
    "threadpoolctl>=3.5",
    "tqdm>=4.66",
]

# Gymnasium knows which distribution of pygame it wants.
PYGAME = "gymnasium[classic-control]"
EXTRAS = {
    "atari": ["gymnasium[atari]", "opencv-python-headless"],
    # Not gymnasium[box2d], which in older releases needs SWIG and a compiler.
    "box2d": ["Box2D>=2.3.10", PYGAME],
    "minatar": ["MinAtar>=1.0.15"],
    "render": [PYGAME],
    "serve": ["aiohttp>=3.10"],
    "teams": ["lbforaging>=2", "mpe2", "pettingzoo>=1.24"],
    "visualdl": ["visualdl>=2.5"],
}

# Top-level folders that install inside the package, where they collide with nobody's own.
LAYERS = ("models", "algorithms")


def paddles_in_target() -> dict[str, str]:
    """The builds in the environment being installed into. pip hides that one from sys.path."""
    folders = site.getsitepackages()
    if sys.base_prefix in site.PREFIXES:
        folders.append(site.getusersitepackages())
    return {
        name: distribution.version
        for name in ("paddlepaddle", "paddlepaddle-gpu")
        for distribution in importlib.metadata.distributions(name=name, path=folders)
    }


def is_newer_than_asked_for(version: str) -> bool:
    series = tuple(map(int, re.findall(r"\d+", version)[:2]))
    return series >= (3, 4) or series == (0, 0)  # The development branch calls itself 0.0.0.


def paddle_requirement() -> list[str]:
    """All builds write the same files, so one must never be installed over another."""
    builds = paddles_in_target()
    cpu_build = builds.pop("paddlepaddle", None)
    if not os.environ.get("PARL_AGENTS_GPU_BUILD"):
        return [] if builds or (cpu_build and is_newer_than_asked_for(cpu_build)) else [PADDLE_CPU]
    if cpu_build:
        sys.exit(
            "This environment has Paddle's CPU build, which the GPU build would overwrite.\n"
            "Remove it first: python -m pip uninstall -y paddlepaddle paddlepaddle-gpu"
        )
    return []


def packages() -> list[str]:
    """The layers come from their real folders: a checkout may lack the symlinks to them."""
    found = set(find_packages(include=["parl_agents", "parl_agents.*"]))
    for layer in LAYERS:
        found.update(f"parl_agents.{name}" for name in find_packages(include=[layer, f"{layer}.*"]))
    return sorted(found)


def version() -> str:
    source = Path("parl_agents/__init__.py").read_text(encoding="utf-8")
    return str(re.findall(r'^__version__ = "(.+)"$', source, re.MULTILINE)[0])


setup(
    name="parl-agents",
    version=version(),
    description="Reinforcement learning on PaddlePaddle and PARL",
    long_description=Path("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="Apache-2.0",
    python_requires=">=3.10,<3.14",
    packages=packages(),
    package_dir={"parl_agents": "parl_agents"} | {f"parl_agents.{name}": name for name in LAYERS},
    package_data={
        "parl_agents": [
            "py.typed",
            "presets/*.yaml",
            "battle/*.yaml",
            "battle/*.html",
            "pymarl/*.yaml",
        ]
    },
    install_requires=paddle_requirement() + DEPENDENCIES,
    extras_require=EXTRAS,
    entry_points={"console_scripts": ["parl-agents = parl_agents.cli:main"]},
    classifiers=[
        "Intended Audience :: Science/Research",
        "Programming Language :: Python :: 3",
        "Topic :: Scientific/Engineering :: Artificial Intelligence",
        "Typing :: Typed",
    ],
)
