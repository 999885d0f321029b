"""Writes LLVM's text format: SIMD values with Python's operators, loads, stores and loops."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

FLOATS = {"float": "f32", "double": "f64"}
BYTES = {"i1": 1, "i8": 1, "i32": 4, "i64": 8, "float": 4, "double": 8}


class Function:
    """The body of `void kernel(ptr *arguments)`."""

    def __init__(self) -> None:
        self.lines = ["entry:"]
        self.declarations: set[str] = set()
        self._block = "entry"
        self._numbers = count()

    def text(self, name: str) -> str:
        return "\n".join([f"define void @{name}(ptr %arguments) {{", *self.lines, "ret void", "}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def argument(self, position: int) -> str:
        return self.emit(f"load ptr, ptr {self.offset('%arguments', position, 8)}")

    def arguments(self, count: int) -> list[str]:
        return [self.argument(position) for position in range(count)]

    def stack(self, floats: int) -> str:
        """Memory for the length of the call. Ask for it before any loop."""
        return self.emit(f"alloca [{floats} x float], align 64")

    def smaller(self, first: str, second: int) -> str:
        is_less = self.emit(f"icmp ult i64 {first}, {second}")
        return self.emit(f"select i1 {is_less}, i64 {first}, i64 {second}")

    def offset(self, pointer: str, index: str | int, stride_bytes: int) -> str:
        return self.emit(f"getelementptr [{stride_bytes} x i8], ptr {pointer}, i64 {index}")

    def constant(self, number: float, kind: str, lanes: int) -> Value:
        if kind == "float":  # LLVM spells a float as the double of the same value
            (number,) = struct.unpack("f", struct.pack("f", number))
        literal = f"0x{struct.pack('>d', number).hex()}" if kind in FLOATS else int(number)
        return Value(self, f"splat ({kind} {literal})", kind, lanes)

    def load(self, pointer: str, kind: str, lanes: int, *, broadcast: bool = False) -> Value:
        if kind == "i1":  # torch keeps a bool in a byte
            return self.load(pointer, "i8", lanes, broadcast=broadcast).cast("i1")
        if broadcast:
            return self.load(pointer, kind, 1).spread(lanes)
        return Value(
            self, self.emit(f"load <{lanes} x {kind}>, ptr {pointer}, align 1"), kind, lanes
        )

    def store(self, pointer: str, value: Value) -> None:
        stored = value.cast("i8") if value.kind == "i1" else value
        self.lines.append(f"store {stored}, ptr {pointer}, align 1")

    def any(self, condition: Value) -> str:
        bits = f"i{condition.lanes}"
        return self.emit(f"icmp ne {bits} {self.emit(f'bitcast {condition} to {bits}')}, 0")

    def leave(self) -> None:
        """Returns from the kernel."""
        self._block = f"unreached{next(self._numbers)}"
        self.lines += ["ret void", f"{self._block}:"]

    @contextmanager
    def only_if(self, flag: str) -> Iterator[None]:
        """Skips what is written inside, unless `flag` is true."""
        inside = f"if{next(self._numbers)}"
        self.lines += [f"br i1 {flag}, label %{inside}, label %{inside}.end", f"{inside}:"]
        self._block = inside
        yield
        self._block = f"{inside}.end"
        self.lines += [f"br label %{self._block}", f"{self._block}:"]

    def loop(
        self,
        turns: int | str,
        body: Callable[[str, list[Value]], Sequence[Value] | None],
        carried: Sequence[Value] = (),
    ) -> list[Value]:
        """Runs `body(index, carried)`, which returns the values to carry into the next turn."""
        if turns in (0, 1):
            return list((body("0", list(carried)) or ()) if turns else carried)
        before, head = self._block, f"loop{next(self._numbers)}"
        self.lines += [f"br label %{head}", f"{head}:"]
        self._block, phi_line = head, len(self.lines)
        current = [Value(self, f"%{head}.{n}", v.kind, v.lanes) for n, v in enumerate(carried)]
        updated = list(body(f"%{head}.i", current) or ())
        following = self.emit(f"add nuw nsw i64 %{head}.i, 1")
        self.lines[phi_line:phi_line] = [
            f"%{head}.i = phi i64 [0, %{before}], [{following}, %{self._block}]",
            *(
                f"{now.name} = phi {now.type} [{old.name}, %{before}], [{new.name}, %{self._block}]"
                for now, old, new in zip(current, carried, updated, strict=True)
            ),
        ]
        more = self.emit(f"icmp ult i64 {following}, {turns}")
        self._block = f"{head}.end"
        self.lines += [f"br i1 {more}, label %{head}, label %{self._block}", f"{self._block}:"]
        return updated


def _arithmetic(on_floats: str, on_integers: str) -> Callable[[Value, Value | float], Value]:
    def operator(left: Value, right: Value | float) -> Value:
        # `contract` lets a product and a sum become one fused multiply-add.
        opcode = f"{on_floats} contract" if left.kind in FLOATS else on_integers
        return left.derive(f"{opcode} {left}, {left.like(right).name}")

    return operator


def _comparison(on_floats: str, on_integers: str) -> Callable[[Value, Value | float], Value]:
    def operator(left: Value, right: Value | float) -> Value:
        opcode = f"fcmp {on_floats}" if left.kind in FLOATS else f"icmp {on_integers}"
        return left.derive(f"{opcode} {left}, {left.like(right).name}", "i1")

    return operator


@dataclass(frozen=True, eq=False)
class Value:
    """A vector of `lanes` numbers."""

    function: Function
    name: str
    kind: str
    lanes: int

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__ = _arithmetic("fsub", "sub")
    __truediv__ = _arithmetic("fdiv", "sdiv")
    __and__ = _arithmetic("", "and")
    __or__ = _arithmetic("", "or")
    __lshift__ = _arithmetic("", "shl")
    __lt__ = _comparison("olt", "slt")
    __le__ = _comparison("ole", "sle")
    __gt__ = _comparison("ogt", "sgt")
    __ge__ = _comparison("oge", "sge")
    equals = _comparison("oeq", "eq")
    differs = _comparison("une", "ne")

    def __rsub__(self, number: float) -> Value:
        return self.like(number) - self

    def __rtruediv__(self, number: float) -> Value:
        return self.like(number) / self

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def type(self) -> str:
        return f"<{self.lanes} x {self.kind}>"

    def like(self, other: Value | float) -> Value:
        if isinstance(other, Value):
            return other
        return self.function.constant(other, self.kind, self.lanes)

    def derive(self, instruction: str, kind: str | None = None, lanes: int | None = None) -> Value:
        name = self.function.emit(instruction)
        return Value(self.function, name, kind or self.kind, lanes or self.lanes)

    def where(self, condition: Value, otherwise: Value | float) -> Value:
        return self.derive(f"select {condition.cast('i1')}, {self}, {self.like(otherwise)}")

    def intrinsic(self, name: str) -> Value:
        function = f"{self.type} @llvm.{name}.v{self.lanes}{FLOATS[self.kind]}"
        self.function.declarations.add(f"declare {function}({self.type})")
        return self.derive(f"call {function}({self})")

    def shuffled(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """These lanes of this vector, whose numbering goes on through `following`."""
        numbers = ", ".join(f"i32 {lane}" for lane in lanes)
        both = f"{self}, {following or f'{self.type} poison'}"
        return self.derive(
            f"shufflevector {both}, <{len(lanes)} x i32> <{numbers}>", lanes=len(lanes)
        )

    def pick(self, start: int, stop: int) -> Value:
        return self.shuffled(range(start, stop))

    def spread(self, lanes: int) -> Value:
        """The first number, in each of `lanes` lanes."""
        shuffle = f"shufflevector {self}, {self.type} poison, <{lanes} x i32> zeroinitializer"
        return self.derive(shuffle, lanes=lanes)

    def bits_as(self, kind: str) -> Value:
        return self.derive(f"bitcast {self} to <{self.lanes} x {kind}>", kind)

    def cast(self, kind: str) -> Value:
        if kind == self.kind:
            return self
        if kind == "i1":
            return self.differs(0)
        unsigned, grows = self.kind in ("i1", "i8"), BYTES[kind] >= BYTES[self.kind]
        if self.kind in FLOATS and kind in FLOATS:
            opcode = "fpext" if grows else "fptrunc"
        elif self.kind in FLOATS:
            if kind == "i8":  # torch goes by way of int64, so that -1.0 gives 255
                return self.cast("i64").cast(kind)
            opcode = "fptosi"
        elif kind in FLOATS:
            opcode = "uitofp" if unsigned else "sitofp"
        else:
            opcode = ("zext" if unsigned else "sext") if grows else "trunc"
        return self.derive(f"{opcode} {self} to <{self.lanes} x {kind}>", kind)
