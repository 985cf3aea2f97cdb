"""The LLVM IR that tracing writes.

It is written as text: that takes a tenth of the time of `llvmlite.ir`'s objects, which end up as
text anyway. Control flow is structured, so a value is visible exactly within the region that made
it, and repeated expressions are shared by looking through the open regions.
"""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from lanewise.base import limits
from lanewise.lang.targets import Target

_current: ContextVar["Emitter"] = ContextVar("emitter")


class Module:
    """Functions that are compiled together."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}

    def __str__(self) -> str:
        bits = 8 * self.target.vector_bytes
        tuning = f' "tune-cpu"="{self.target.tune_cpu}"' if self.target.tune_cpu else ""
        return "\n".join(
            [
                f'target triple = "{self.target.triple}"',
                *self.declarations.values(),
                *self.definitions,
                f'attributes #0 = {{ nounwind "prefer-vector-width"="{bits}" '
                f'"min-legal-vector-width"="{bits}" "no-builtins"{tuning} }}',
                "!0 = !{i32 1}",
            ]
        )


class Emitter:
    """The function being traced."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.stack_slots: list[str] = []
        self.lines: list[str] = []
        self.block = "entry"
        self._most_lines = limits.current().kernel_instructions
        self._numbers = itertools.count()
        #: The results that are visible here, oldest first, and how many each open region found.
        self._known: dict[str, str] = {}
        self._regions = [0]

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def do(self, instruction: str) -> None:
        self.lines.append(f"  {instruction}")
        if len(self.lines) > self._most_lines:
            limits.require(
                "kernel_instructions", len(self.lines), "a kernel reaches {} instructions"
            )

    def value(self, instruction: str) -> str:
        """Names the result of an instruction that reads or changes memory."""
        name = self.fresh("%v")
        self.do(f"{name} = {instruction}")
        return name

    def pure(self, instruction: str) -> str:
        """Names the result of an instruction that depends on its operands alone."""
        name = self._known.get(instruction)
        if name is None:
            name = self._known[instruction] = self.value(instruction)
        return name

    def stack_slot(self, ir_type: str, alignment: int) -> str:
        name = self.fresh("%s")
        self.stack_slots.append(f"  {name} = alloca {ir_type}, align {alignment}")
        return name

    def call_text(self, name: str, result: str, arguments: list[tuple[str, str]]) -> str:
        """The text of a call to an outside function or intrinsic, which this declares."""
        types = ", ".join(ir_type for ir_type, _ in arguments)
        self.module.declarations.setdefault(name, f"declare {result} @{name}({types})")
        return f"call {result} @{name}({', '.join(map(' '.join, arguments))})"

    def start_block(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.block = label

    @contextmanager
    def region(self) -> Iterator[None]:
        """Code that may not run, so that nothing after it can use its values."""
        self._regions.append(len(self._known))
        try:
            yield
        finally:
            self.forget_region()
            self._regions.pop()

    def forget_region(self) -> None:
        """Starts the innermost region anew, for the other arm of a branch."""
        while len(self._known) > self._regions[-1]:
            self._known.popitem()


@contextmanager
def emitting(module: Module, name: str, parameters: list[str]) -> Iterator[None]:
    """Traces one function. Its parameters are 64-bit words, and so is its result, by default 0."""
    emitter = Emitter(module)
    token = _current.set(emitter)
    try:
        yield
    finally:
        _current.reset(token)
    head = f"define i64 @{name}({', '.join(f'i64 {p}' for p in parameters)}) #0 {{"
    body = [head, "entry:", *emitter.stack_slots, *emitter.lines, "  ret i64 0", "}"]
    module.definitions.append("\n".join(body))
    module.declarations[name] = ""


def code() -> Emitter:
    return _current.get()


def target() -> Target:
    """What the kernel is being traced for."""
    return code().module.target
