"""Prints a region's program as one LLVM function, already vectorised, so that it needs no optimiser.

    void region(char** data, const int64_t* row_strides, int64_t rows, int64_t width, char* scratch)

A row is walked once for each stage: what needs the result of a reduction comes a stage after it. A value that is the
same along the row is computed between the walks.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

from .._dtypes import DTYPES, iinfo
from .._formulas.language import FORMULAS
from .llvm_arithmetic import Printer, Register, constant, element_type, vector_type
from .regions import Instructions, Program

_WORTH_KEEPING = 6  # instructions; a value that takes more is stored for a later stage, not computed again
_SCRATCH_ITEM = 8  # bytes
_CACHE_LINE = 64


class Schedule:
    """What each stage computes."""

    def __init__(self, program: Program) -> None:
        self.program, instructions = program, program.instructions
        self.varies: list[bool] = []
        self.stages: list[int] = []
        costs: list[int] = []
        for operation, _, operands, detail in instructions:
            moves = program.inputs[detail].varies if operation == "load" else any(self.varies[x] for x in operands)
            self.varies.append((moves or operation == "accumulate") and operation != "reduce")
            self.stages.append(max((self.stages[x] for x in operands), default=0) + (operation == "reduce"))
            own = 4 if operation in ("/", "sqrt") else 1
            costs.append(min(own + sum(costs[x] for x in operands), 1000) if self.varies[-1] else 0)
        self.kept: dict[int, int] = {}  # with their places in the scratch memory
        self.walks: list[list[int]] = []  # the varying values of each stage
        for stage in reversed(range(max(self.stages) + 1)):
            waiting = [*(instructions[x].operands[0] for x in self.reductions(stage)), *self.stored(stage).values()]
            waiting += [x for x in self.kept if self.stages[x] == stage]
            needed: set[int] = set()
            while waiting:
                if (number := waiting.pop()) in needed or not self.varies[number]:
                    continue
                needed.add(number)
                if (
                    self.stages[number] < stage
                    and costs[number] > _WORTH_KEEPING
                    and instructions[number].type != "bool"
                ):
                    self.kept.setdefault(number, len(self.kept))
                else:
                    waiting += instructions[number].operands
            self.walks.insert(0, sorted(needed))

    def reductions(self, stage: int) -> list[int]:
        pairs = enumerate(self.program.instructions)
        return [number for number, x in pairs if x.operation == "reduce" and self.stages[number] == stage + 1]

    def stored(self, stage: int) -> dict[int, int]:
        """The outputs that vary and are written in a stage, each with its instruction."""
        pairs = enumerate(zip(self.program.outputs, self.program.results, strict=True))
        return {index: number for index, (output, number) in pairs if output.varies and self.stages[number] == stage}

    @property
    def scratch(self) -> int:
        """Bytes for each element of a row."""
        return len(self.kept) * _SCRATCH_ITEM

    @property
    def cost(self) -> int:
        """Instructions for each element."""
        return sum(map(len, self.walks))

    @property
    def reads_before_it_writes(self) -> bool:
        """Whether an output may take the place of an input."""
        return not any(
            self.stored(stage) for stage in range(max(i for i, x in enumerate([True, *self.walks]) if x) - 1)
        )


def _identity(formula: str, type: str) -> float:
    if formula in ("add", "mul"):
        return formula == "mul"
    low, high = (
        (-math.inf, math.inf) if type.startswith("float") else (iinfo(DTYPES[type]).min, iinfo(DTYPES[type]).max)
    )
    return low if formula == "maximum" else high


class _Function(Printer):
    def __init__(self, schedule: Schedule, lanes: int) -> None:
        super().__init__()
        self.schedule, self.program, self.lanes = schedule, schedule.program, lanes
        self.uniform: dict[int, Register] = {}
        operands = [*self.program.inputs, *self.program.outputs]
        self.enter("entry")
        bases = [self.assign(f"load ptr, ptr {self.address('ptr', '%data', i)}") for i in range(len(operands))]
        self.strides = strides = [
            self.assign(f"load i64, ptr {self.address('i64', '%strides', i)}") for i in range(len(operands))
        ]
        sizes = [self.assign(f"mul i64 %width, {place * _SCRATCH_ITEM}") for place in range(len(schedule.kept))]
        self.scratch = {x: self.address("i8", "%scratch", sizes[place]) for x, place in schedule.kept.items()}
        self.lines.append("  br label %row")
        self.enter("row")
        self.lines += ["  %number = phi i64 [0, %entry], [%next, %done]", "  %first = icmp eq i64 %number, 0"]
        self.rows = [
            self.address("i8", base, self.assign(f"mul i64 %number, {stride}"))
            for base, stride in zip(bases, strides, strict=True)
        ]
        for stage, walk in enumerate(schedule.walks):
            self.between_walks(stage)
            if schedule.reductions(stage) or schedule.stored(stage) or walk:
                self.walk(stage)
        for index, (output, number) in enumerate(zip(self.program.outputs, self.program.results, strict=True)):
            if not output.varies:
                self.store(self.uniform[number], self.rows[len(self.program.inputs) + index], "0", None)
        self.lines.append("  br label %done")
        self.enter("done")
        self.lines += ["  %next = add i64 %number, 1", "  %more = icmp slt i64 %next, %rows"]
        self.lines += ["  br i1 %more, label %row, label %exit", "exit:", "  ret void"]

    def address(self, element: str, base: str, index: object) -> str:
        return self.assign(f"getelementptr {element}, ptr {base}, i64 {index}")

    def load(self, type: str, lanes: int, row: str, index: str, mask: Register | None) -> Register:
        stored = Register("zeroinitializer", "uint8" if type == "bool" else type, lanes)
        address = self.address(element_type(stored.type), row, index)
        text = f"load {stored.vector}, ptr {address}, align 1"
        if mask:
            text = self.call(
                stored.vector, f"masked.load.{stored.suffix}.p0", f"ptr {address}", "i32 1", str(mask), str(stored)
            )
        return self.cast(self.value(text, stored.type, lanes), type)

    def store(self, value: Register, row: str, index: str, mask: Register | None) -> None:
        value = self.cast(value, "uint8") if value.type == "bool" else value
        address = self.address(element_type(value.type), row, index)
        text = f"store {value}, ptr {address}, align 1"
        if mask:
            text = self.call(
                "void", f"masked.store.{value.suffix}.p0", str(value), f"ptr {address}", "i32 1", str(mask)
            )
        self.lines.append(f"  {text}")

    def between_walks(self, stage: int) -> None:
        for number, instruction in enumerate(self.program.instructions):
            if self.schedule.stages[number] != stage or self.schedule.varies[number] or number in self.uniform:
                continue
            if instruction.operation == "load":
                self.uniform[number] = self.load(instruction.type, 1, self.rows[instruction.detail], "0", None)
            else:
                self.uniform[number] = self.compute(instruction, [self.uniform[x] for x in instruction.operands], 1)

    def combine(self, number: int, total: Register, more: Register) -> Register:
        """By the formula of a reduction."""
        instructions = Instructions()
        symbols = [instructions.symbol(instructions.add("load", total.type, (), x), total.type) for x in range(2)]
        instructions.number_of(FORMULAS[self.program.instructions[number].detail].function(*symbols), total.type)
        values = [total, more]
        for instruction in list(instructions.numbers)[2:]:
            values.append(self.compute(instruction, [values[x] for x in instruction.operands], total.lanes))
        return values[-1]

    def narrowed(self, number: int, total: Register, lanes: int) -> Register:
        while total.lanes > lanes:
            half = total.lanes // 2
            total = self.combine(number, *(self.shuffle(total, list(range(x, x + half))) for x in (0, half)))
        return total

    def walk(self, stage: int) -> None:
        """Several vectors at a time, which hides their latency, and then what is left, one masked vector at a time."""
        size, reductions = len(self.schedule.walks[stage]), self.schedule.reductions(stage)
        wide = self.lanes * (4 if size <= 12 else 2 if size <= 160 else 1)
        totals = {}
        for number in reductions:
            _, type, _, formula = self.program.instructions[number]
            totals[number] = constant(_identity(formula, type), type, wide)
        whole = self.assign(f"and i64 %width, {-wide}")
        totals = self.loop(stage, wide, "0", whole, totals, masked=False)
        totals = {number: self.narrowed(number, total, self.lanes) for number, total in totals.items()}
        totals = self.loop(stage, self.lanes, whole, "%width", totals, masked=True)
        self.uniform |= {number: self.narrowed(number, total, 1) for number, total in totals.items()}

    def spread(self, numbers: Iterable[int], lanes: int) -> dict[int, Register]:
        values = {}
        for number in numbers:
            if not self.schedule.varies[number] and number not in values:
                one = self.uniform[number]
                values[number] = self.shuffle(one, [0] * lanes) if one.name[0] == "%" else one._replace(lanes=lanes)
        return values

    def loop(
        self, stage: int, lanes: int, first: str, last: str, totals: dict[int, Register], masked: bool
    ) -> dict[int, Register]:
        schedule, instructions = self.schedule, self.program.instructions
        walk, stored = schedule.walks[stage], schedule.stored(stage)
        fetched = {number for number in walk if number in schedule.kept and schedule.stages[number] < stage}
        read = [x for number in (*walk, *totals) if number not in fetched for x in instructions[number].operands]
        before, start, body, end = self.block, self.fresh("start"), self.fresh("body"), self.fresh("end")
        self.lines.append(f"  br i1 {self.assign(f'icmp slt i64 {first}, {last}')}, label %{start}, label %{end}")
        self.enter(start)
        values = self.spread([*read, *stored.values()], lanes)
        self.lines.append(f"  br label %{body}")
        self.enter(body)
        head, index = len(self.lines), self.fresh()
        running = {number: total._replace(name=self.fresh()) for number, total in totals.items()}
        mask = self.mask(index, lanes) if masked else None
        if not masked:
            self.fetch_ahead(stage, index, lanes)
        for number in walk:
            instruction = instructions[number]
            if number in fetched or instruction.operation == "load":
                row = self.scratch[number] if number in fetched else self.rows[instruction.detail]
                values[number] = self.load(instruction.type, lanes, row, index, mask)
            elif instruction.operation == "accumulate":
                row, more = (
                    self.rows[len(self.program.inputs) + self.program.results.index(number)],
                    values[instruction.operands[0]],
                )
                total = self.combine(number, self.load(instruction.type, lanes, row, index, mask), more)
                values[number] = self.value(f"select i1 %first, {more}, {total}", total.type, lanes)
            else:
                values[number] = self.compute(instruction, [values[x] for x in instruction.operands], lanes)
        for number in set(walk).intersection(schedule.kept) - fetched:
            self.store(values[number], self.scratch[number], index, mask)
        for output, number in stored.items():
            self.store(values[number], self.rows[len(self.program.inputs) + output], index, mask)
        updated = {}
        for number, total in running.items():
            updated[number] = self.combine(number, total, values[instructions[number].operands[0]])
            updated[number] = self.select(mask, updated[number], total) if mask else updated[number]
        following, latch = self.assign(f"add i64 {index}, {lanes}"), self.block
        self.lines.append(f"  br i1 {self.assign(f'icmp slt i64 {following}, {last}')}, label %{body}, label %{end}")

        def merged(number: int, source: str) -> str:
            return f"phi {totals[number].vector} [{totals[number].name}, %{source}], [{updated[number].name}, %{latch}]"

        self.lines[head:head] = [
            f"  {index} = phi i64 [{first}, %{start}], [{following}, %{latch}]",
            *(f"  {total.name} = {merged(number, start)}" for number, total in running.items()),
        ]
        self.enter(end)
        return {number: total._replace(name=self.assign(merged(number, before))) for number, total in totals.items()}

    def fetch_ahead(self, stage: int, index: str, lanes: int) -> None:
        """Memory would idle while a row is walked again in the cache, so those walks fetch the next row."""
        later = [number for number, walk in enumerate(self.schedule.walks) if number and walk]
        operands = [*self.program.inputs, *self.program.outputs]
        for place, operand in enumerate(operands if later else ()):
            is_output = place >= len(self.program.inputs)
            if operand.varies and stage == later[-1 if is_output else 0]:
                size = DTYPES[operand.dtype].itemsize
                row = self.address("i8", self.rows[place], self.strides[place])
                first = self.address(f"[{size} x i8]", row, index)
                for line in range(0, lanes * size, _CACHE_LINE):
                    arguments = f"ptr {self.address('i8', first, line)}", "i32 0", "i32 2", "i32 1"
                    self.lines.append(f"  {self.call('void', 'prefetch.p0', *arguments)}")

    def mask(self, index: str, lanes: int) -> Register:
        left = self.assign(f"trunc i64 {self.assign(f'sub i64 %width, {index}')} to i32")
        one = self.value(f"insertelement {vector_type('int32', 1)} poison, i32 {left}, i32 0", "int32", 1)
        places = Register(f"<{', '.join(f'i32 {lane}' for lane in range(lanes))}>", "int32", lanes)
        return self.operate("<", places, self.shuffle(one, [0] * lanes))


def module_text(schedule: Schedule, name: str, lanes: int) -> str:
    function = _Function(schedule, lanes)
    parameters = "ptr %data, ptr %strides, i64 %rows, i64 %width, ptr %scratch"
    bits = f'"min-legal-vector-width"="{32 * lanes}" "prefer-vector-width"="{32 * lanes}"'
    lines: Sequence[str] = [f"define void @{name}({parameters}) nounwind {bits} {{", *function.lines, "}"]
    return "\n".join([*lines, *function.declarations, '!0 = !{!"branch_weights", i32 1, i32 2000}', ""])
