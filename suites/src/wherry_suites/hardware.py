"""Where a model runs, and in which precision."""

from dataclasses import dataclass
from typing import Any, Self

import wherry as wy
from wherry.errors import UserError


@dataclass(frozen=True)
class Hardware:
    precision: str  # fp32 or bf16
    device: str = "cpu"

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        if device == "cuda":
            raise UserError("this version of Wherry runs on the CPU only; use --device cpu")
        if device not in ("auto", "cpu"):
            raise UserError(f"the device must be auto, cpu or cuda, got {device!r}")
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"the precision must be auto, fp32 or bf16, got {precision!r}")
        return cls(precision if precision != "auto" else "bf16" if wy.cpu.is_bf16_supported() else "fp32")

    @property
    def filler(self) -> bool:
        """Whether batches are filled up to a few sizes, so that a recorded step can be replayed."""
        return self.device != "cpu"

    def autocast(self) -> Any:
        return wy.autocast("cpu", wy.bfloat16, enabled=self.precision == "bf16")

    def __str__(self) -> str:
        threads = wy.get_num_threads()
        return f"cpu ({wy.cpu.get_instruction_set()}, {threads} thread{'s' * (threads > 1)}), {self.precision}"
