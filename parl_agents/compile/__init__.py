"""Runs functions written in Paddle on ONNX Runtime where that is sound, and eagerly elsewhere."""

import parl_agents.paddle_setup  # noqa: F401
from parl_agents.compile.function import Function, Gradient, Update

__all__ = ["Function", "Gradient", "Update"]
