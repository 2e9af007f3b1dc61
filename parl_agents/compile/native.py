"""Arithmetic on long vectors as machine code that passes over them once.

ONNX Runtime makes a pass for each operator, which for an optimiser costs a third of an update.
Numba could join them too, but takes ten times as long as LLVM alone to load and compile.
"""

import ctypes
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from llvmlite import binding, ir

from parl_agents.compile.graph import UntraceableError, Value

_LANES = 16
_FLOAT, _INDEX = ir.FloatType(), ir.IntType(64)
_ARITHMETIC = {"Add": "fadd", "Sub": "fsub", "Mul": "fmul", "Div": "fdiv"}

Read = Callable[[Value], Any]


class Kernel:
    """Takes float32 Values that are elementwise in the inputs, or in sums of their squares.

    `memory` holds those inputs by name: numbers, and vectors that are all `size` long.
    """

    def __init__(self, memory: Mapping[str, np.ndarray], size: int) -> None:
        self._memory, self._size = memory, size
        self._arrays: list[np.ndarray] = []
        self._numbers: dict[str, Any] = {}
        self._module = ir.Module()
        signature = ir.FunctionType(ir.VoidType(), [_FLOAT.as_pointer().as_pointer()])
        self._function = ir.Function(self._module, signature, "kernel")
        self._code = ir.IRBuilder(self._function.append_basic_block())

    def store(self, value: Value, target: np.ndarray) -> None:
        """A number."""
        self._code.store(self._number(value), self._address(target))

    def update(
        self,
        span: slice,
        replaced: Mapping[str, Value],
        step: Value,
        weights: np.ndarray | None,
        least: float,
    ) -> None:
        """Within `span`, subtract `step` from `weights` and give some inputs new values, in which
        anything nearer to 0 than `least` becomes 0.
        """
        code = self._code
        for value in (step, *replaced.values()):
            self._prepare(value)
        targets = {name: self._address(self._memory[name][span]) for name in replaced}
        moved = None if weights is None else self._address(weights)

        def body(read: Read, at: Callable[[Any], Any]) -> None:
            new, change = {name: read(value) for name, value in replaced.items()}, read(step)
            for name, value in new.items():
                bound = value.type(float(np.float32(least)))
                is_tiny = code.fcmp_ordered("<", self._call("fabs", value), bound)
                code.store(code.select(is_tiny, value.type(0.0), value), at(targets[name]), align=4)
            if moved:
                code.store(code.fsub(code.load(at(moved), align=4), change), at(moved), align=4)

        self._over(span, body)

    def finish(self) -> Callable[[], None]:
        self._code.ret_void()
        table = np.array([array.ctypes.data for array in self._arrays], np.uintp)
        engine = _machine_code(str(self._module))
        function = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.get_function_address("kernel"))
        call: Any = functools.partial(function, table.ctypes.data)
        call.keeps_alive = (engine, table, self._arrays)
        return call

    def _address(self, array: np.ndarray) -> Any:
        """It is read from a table, so that kernels of one form share their machine code."""
        if array.dtype != np.float32:
            raise UntraceableError(f"has an optimiser that works on {array.dtype}")
        self._arrays.append(array)
        place = self._code.gep(self._function.args[0], [_INDEX(len(self._arrays) - 1)])
        return self._code.load(place)

    def _is_vector(self, value: Value) -> bool:
        if not value.made_by:
            array = self._memory[value.name] if value.constant is None else value.constant
            if array.size > 1 and (array.shape != (self._size,) or value.constant is not None):
                raise UntraceableError("has an optimiser that uses a tensor besides its moments")
            return array.size > 1
        operator, *inputs = value.made_by
        return operator != "ReduceSumSquare" and any(map(self._is_vector, inputs))

    def _prepare(self, value: Value) -> None:
        """Work out the numbers that a vector needs, before its loop."""
        if self._is_vector(value):
            for operand in value.made_by[1:]:
                self._prepare(operand)
        else:
            self._number(value)

    def _number(self, value: Value) -> Any:
        if value.name not in self._numbers:
            if value.constant is not None:
                number = _FLOAT(float(np.float32(value.constant.item())))
            elif not value.made_by:
                number = self._code.load(self._address(self._memory[value.name]))
            elif value.made_by[0] == "ReduceSumSquare":
                number = self._sum_of_squares(value.made_by[1])
            else:
                number = self._operate(value, self._number)
            self._numbers[value.name] = number
        return self._numbers[value.name]

    def _sum_of_squares(self, vector: Value) -> Any:
        code, totals = self._code, {}
        self._prepare(vector)
        for lanes in {_LANES, self._size % _LANES} - {0}:
            totals[lanes] = code.alloca(kind := ir.VectorType(_FLOAT, lanes))
            code.store(kind(0.0), totals[lanes])

        def body(read: Read, _: Any) -> None:
            x = read(vector)
            total = totals[x.type.count]
            code.store(code.fadd(code.load(total), code.fmul(x, x)), total)

        self._over(slice(0, self._size), body)
        sums = map(code.load, totals.values())
        each = [code.extract_element(x, _INDEX(lane)) for x in sums for lane in range(x.type.count)]
        return functools.reduce(code.fadd, each)

    def _over(self, span: slice, body: Callable[[Read, Callable[[Any], Any]], None]) -> None:
        """`body` for each whole group of lanes, and then for the rest as one narrower group."""
        code, size = self._code, span.stop - span.start
        whole = size - size % _LANES
        if whole:
            before, loop, after = code.block, code.append_basic_block(), code.append_basic_block()
            code.branch(loop)
            code.position_at_end(loop)
            index = code.phi(_INDEX)
            self._group(span, index, _LANES, body)
            following = code.add(index, _INDEX(_LANES))
            index.add_incoming(_INDEX(0), before)
            index.add_incoming(following, loop)
            code.cbranch(code.icmp_signed("<", following, _INDEX(whole)), loop, after)
            code.position_at_end(after)
        if size > whole:
            self._group(span, _INDEX(whole), size - whole, body)

    def _group(self, span: slice, index: Any, lanes: int, body: Callable[..., None]) -> None:
        code, kind = self._code, ir.VectorType(_FLOAT, lanes)
        known: dict[str, Any] = {}

        def at(address: Any) -> Any:
            return code.bitcast(code.gep(address, [index]), kind.as_pointer())

        def read(value: Value) -> Any:
            if value.name in known:
                return known[value.name]
            if value.name in self._numbers:
                first = code.insert_element(kind(0.0), self._numbers[value.name], _INDEX(0))
                x = code.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(0))
            elif value.made_by:
                x = self._operate(value, read)
            else:
                x = code.load(at(self._address(self._memory[value.name][span])), align=4)
            return known.setdefault(value.name, x)

        body(read, at)

    def _operate(self, value: Value, read: Read) -> Any:
        code, (operator, *inputs) = self._code, value.made_by
        if operator in _ARITHMETIC:
            return getattr(code, _ARITHMETIC[operator])(*map(read, inputs))
        x = read(inputs[0])
        if operator in ("Reshape", "Expand"):
            return x
        if operator in ("Sqrt", "Abs"):
            return self._call({"Sqrt": "sqrt", "Abs": "fabs"}[operator], x)
        if operator == "Clip":
            low, high = map(read, inputs[1:])
            x = code.select(code.fcmp_ordered("<", x, low), low, x)
            return code.select(code.fcmp_ordered(">", x, high), high, x)
        raise UntraceableError(f"has an optimiser that uses {operator}")

    def _call(self, intrinsic: str, x: Any) -> Any:
        name = f"llvm.{intrinsic}.{'' if x.type == _FLOAT else f'v{x.type.count}'}f32"
        signature = ir.FunctionType(x.type, [x.type])
        function = self._module.globals.get(name) or ir.Function(self._module, signature, name)
        return self._code.call(function, [x])


@functools.lru_cache(maxsize=16)
def _machine_code(source: str) -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(
        binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten(), opt=1, jit=True
    )
    engine = binding.create_mcjit_compiler(binding.parse_assembly(source), machine)
    engine.finalize_object()
    return engine
