"""A PEP 517 backend that builds the checkout for an environment about to get paddlepaddle-gpu.

pip reads a project's dependencies before it installs anything, so setup.py cannot yet see the GPU
build that requirements-gpu.txt asks for, and would add the CPU build.
"""

import os
from pathlib import Path

from setuptools.build_meta import *  # noqa: F403

os.environ["PARL_AGENTS_GPU_BUILD"] = "1"
os.chdir(Path(__file__).resolve().parents[2])
