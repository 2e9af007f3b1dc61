"""Chooses the back end of a function by fixed rules, and keeps its graphs valid."""

from typing import Any

import numpy as np
import paddle

from parl_agents.algorithms import Algorithm
from parl_agents.algorithms.optimizers import Optimizer, Tensors, flat_gradient, parameters_of
from parl_agents.compile.eager import share_memory, to_array, to_tensors
from parl_agents.compile.graph import UntraceableError
from parl_agents.compile.program import Program, TensorFunction
from parl_agents.compile.python_state import Place, PythonState
from parl_agents.compile.trace import TRACEABLE_PADDLE, paddle_can_trace
from parl_agents.console import say
from parl_agents.spaces import Columns

MAX_SHAPES = 16  # Batches of further shapes run eagerly.
MAX_VARIANTS = 8  # For one shape: train and eval mode, changed settings.


def agree(compiled: Columns, eager: Columns) -> bool:
    """Equal up to rounding. NaN must stand in the same places."""
    for name, expected in eager.items():
        scale = np.abs(expected[np.isfinite(expected)].astype(float)).max(initial=0.0)
        if compiled[name].shape != expected.shape or not np.allclose(
            compiled[name], expected, rtol=0, atol=1e-3 * scale + 1e-7, equal_nan=True
        ):
            return False
    return True


def _distorted(array: np.ndarray) -> np.ndarray:
    if array.dtype != np.float32:
        return array
    factors = np.random.default_rng(array.size).uniform(0.5, 1, array.shape)
    return np.asarray(array * factors, np.float32)


class Function:
    """Calls a function of named tensors with NumPy arrays."""

    def __init__(
        self, function: TensorFunction, model: paddle.nn.Layer, purpose: str, enabled: bool = True
    ) -> None:
        self._function = function
        self._purpose = purpose
        self._parameter = model.parameters()[0]  # It tells the device.
        self._variants: dict[Any, list[Program | PythonState]] = {}
        self._varying: set[Place] = set()
        self._reason = ""  # Why it runs eagerly. It is told once, when that first happens.
        self._told = False
        self.compiled = enabled and self._parameter.place.is_cpu_place()
        self._enabled = self.compiled
        if self._enabled and not paddle_can_trace():
            self._give_up(f"needs Paddle {TRACEABLE_PADDLE}, and this is {paddle.__version__}")

    def __call__(self, columns: Columns) -> Columns:
        """The outputs, which may lie in buffers that the next call overwrites."""
        program = self.program(columns)
        if program:
            return program.run(columns)
        self._tell()
        return self.eagerly(columns)

    def __getstate__(self) -> dict[str, Any]:
        """Graphs point into this agent's memory, so a copy traces its own."""
        return {**vars(self), "_variants": {}, "_varying": set()}

    def expect_to_vary(self, places: set[Place]) -> None:
        """Make these numbers inputs from the start, as they were before a run was stopped."""
        self._varying |= places

    def stay_eager(self, reason: str) -> None:
        if self._enabled:
            self._give_up(reason)

    def eagerly(self, columns: Columns, function: TensorFunction | None = None) -> Columns:
        """Runs it, or another function on the same device, without gradients."""
        with paddle.no_grad():
            outputs = (function or self._function)(to_tensors(columns, self._parameter.place))
        return {name: to_array(value) for name, value in outputs.items()}

    def _traced(self, columns: Columns) -> Program:
        return Program(self._function, columns, self._varying)

    def _reference(self, columns: Columns) -> Columns:
        return self.eagerly(columns)

    def _trial(self, program: Program, columns: Columns) -> Columns:
        return program.run(columns)

    def program(self, columns: Columns) -> Program | None:
        """The graph for inputs of these shapes, or None if they run eagerly."""
        if not self._enabled:
            return None
        key = tuple([(name, array.shape, array.dtype) for name, array in columns.items()])
        variants = self._variants.get(key)
        if variants is None:
            if len(self._variants) == MAX_SHAPES:
                self._reason = f"has met more than {MAX_SHAPES} batch shapes; those stay compiled"
                self.compiled = False
                return None
            variants = self._variants[key] = []
        for variant in reversed(variants):
            # A bare PythonState marks a state in which the function could not be compiled.
            if isinstance(variant, Program):
                if variant.is_current():
                    self.compiled = True
                    return variant
            elif variant.unchanged():
                self.compiled = False
                return None
        return self._add_variant(variants, columns)

    def _add_variant(
        self, variants: list[Program | PythonState], columns: Columns
    ) -> Program | None:
        if len(variants) == MAX_VARIANTS:
            self._give_up("depends on Python state that keeps changing")
            return None
        if variants and isinstance(variants[-1], Program):
            self._varying |= variants[-1].state.changed_numbers()
        try:
            program = self._checked_program(columns)
        except UntraceableError as error:
            self.compiled = False
            self._reason = str(error)
            try:
                variants.append(PythonState(self._function))
            except UntraceableError:
                self._enabled = False
            return None
        variants.append(program)
        self.compiled = True
        return program

    def _checked_program(self, columns: Columns) -> Program:
        try:
            program = self._traced(columns)
        except UntraceableError:
            if not self._varying:
                raise
            self._varying = set()  # A number that steers Python code cannot be an input.
            program = self._traced(columns)
        # Rounding alone can decide a near tie in an argmax, or be all of a converged loss.
        # A distorted batch has neither, while a real fault shows on both.
        for batch in (columns, {name: _distorted(array) for name, array in columns.items()}):
            expected = self._reference(batch)
            try:
                outputs = self._trial(program, batch)
            except RuntimeError as error:
                raise UntraceableError(f"fails on ONNX Runtime ({str(error)[:160]})") from error
            if agree(outputs, expected):
                return program
        raise UntraceableError("gives another result on ONNX Runtime than in Paddle")

    def _give_up(self, reason: str) -> None:
        self._enabled = self.compiled = False
        self._variants.clear()
        self._reason = reason

    def _tell(self) -> None:
        if self._reason and not self._told:
            self._told = True
            say(f"{self._purpose} runs in eager Paddle, not compiled: it {self._reason}.")


class Gradient(Function):
    """An Algorithm's named outputs, and the flat `gradient` of its loss. Nothing is changed."""

    def __init__(self, algorithm: Algorithm, enabled: bool = True) -> None:
        self._algorithm = algorithm
        super().__init__(algorithm.objective, algorithm.model, "Learning", enabled)

    def eagerly(self, columns: Columns, function: TensorFunction | None = None) -> Columns:
        return _with_gradient(self._algorithm, to_tensors(columns, self._parameter.place))

    def _traced(self, columns: Columns) -> Program:
        parameters = parameters_of(self._algorithm.optimizer)
        return Program(self._function, columns, self._varying, parameters)


def _with_gradient(algorithm: Algorithm, columns: Tensors) -> Columns:
    outputs = algorithm.objective(columns)
    algorithm.optimizer.clear_grad()
    outputs["loss"].backward()
    outputs["gradient"] = flat_gradient(parameters_of(algorithm.optimizer))
    algorithm.optimizer.clear_grad()
    return {name: to_array(value) for name, value in outputs.items()}


class Update(Function):
    """One step of an Algorithm's optimiser on its `loss`."""

    def __init__(self, algorithm: Algorithm, enabled: bool = True) -> None:
        self._algorithm = algorithm
        super().__init__(algorithm.objective, algorithm.model, "Learning", enabled)
        self._bound_optimizer = algorithm.optimizer
        self._last: Program | None = None

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_last": None}

    def __call__(self, columns: Columns, follows: bool = False) -> dict[str, Any]:
        """The named outputs. Eagerly they stay tensors, so that a GPU is not made to wait.

        `follows` promises the last call's shapes, and that only `updates` has changed since.
        """
        if self._algorithm.optimizer is not self._bound_optimizer:
            self._bound_optimizer = self._algorithm.optimizer
            self._variants.clear()
        program = self._last
        if not (follows and program and "updates" not in program.watched_names):
            program = self._last = self.program(columns)
        if program is None:
            return self.step_eagerly(self._algorithm.update, columns)
        outputs = program.run(columns)
        program.apply()
        return outputs

    def step_eagerly(self, update: TensorFunction, columns: Columns, copy: bool = True) -> Tensors:
        outputs = update((to_tensors if copy else share_memory)(columns, self._parameter.place))
        self._tell()
        norm = getattr(self._algorithm.optimizer, "grad_norm", None)
        outputs = outputs if norm is None else {**outputs, "grad_norm": norm}
        return {k: v.detach() if isinstance(v, paddle.Tensor) else v for k, v in outputs.items()}

    def fetch_optimizer(self) -> None:
        """Bring the optimiser's state up to date, if its steps are taken in another process."""

    def _traced(self, columns: Columns) -> Program:
        optimizer = self._algorithm.optimizer
        if not isinstance(optimizer, Optimizer):
            raise UntraceableError(f"steps with Paddle's own {type(optimizer).__name__}")
        return Program(self._function, columns, self._varying, optimizer.parameters, optimizer)

    def _reference(self, columns: Columns) -> Columns:
        return _with_gradient(self._algorithm, to_tensors(columns, self._parameter.place))

    def _trial(self, program: Program, columns: Columns) -> Columns:
        return {**program.run(columns), "gradient": program.gradient}
