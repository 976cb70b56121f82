"""Where a model runs, and in which precision."""

from dataclasses import dataclass, replace
from typing import Any, Self

import wherry as wy
from wherry.errors import UserError

from .job import Job
from .team import ALONE, Team


@dataclass(frozen=True)
class Hardware:
    precision: str  # fp32 or bf16
    device: str = "cpu"
    obstacle: str = ""  # why a GPU that the machine has is not used
    team: Team = ALONE

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> Self:
        if device not in ("auto", "cpu", "cuda"):
            raise UserError(f"the device must be auto, cpu or cuda, got {device!r}")
        if precision not in ("auto", "fp32", "bf16"):
            raise UserError(f"the precision must be auto, fp32 or bf16, got {precision!r}")
        obstacle = "" if device == "cpu" else wy.cuda.unavailable_reason()
        if obstacle is None:
            return cls("bf16" if precision == "auto" else precision, "cuda")
        if device == "cuda":
            raise UserError(f"--device cuda: {obstacle}. Or use --device cpu")
        usual = "bf16" if wy.cpu.is_bf16_supported() else "fp32"
        return cls(usual if precision == "auto" else precision, "cpu", obstacle if wy.cuda.is_present() else "")

    @classmethod
    def for_team(cls, team: Team, device: str, precision: str) -> Self:
        """Every rank does as the first one chooses."""
        own = cls.choose(device, precision)
        precision, device = team.by_first(lambda: (own.precision, own.device))
        return replace(own if device == own.device else cls.choose(device), precision=precision, team=team)

    @classmethod
    def for_job(cls, job: Job) -> Self:
        chosen = cls.for_team(Team.join(job.tensor_parallel, job.pipeline_parallel), job.device, job.precision)
        # Ranks on a CPU share its memory bus, so each updates only its own part of the weights. That costs no traffic.
        usual = 1 if chosen.device == "cpu" and not job.lora_rank else 0
        return replace(chosen, team=Team(chosen.team.mesh, 3 if job.shard else usual))

    @property
    def filler(self) -> bool:
        """Whether batches are filled up to a few sizes, so that a recorded step can be replayed."""
        return self.device != "cpu" and self.team.size == 1

    def autocast(self) -> Any:
        return wy.autocast(self.device, wy.bfloat16, enabled=self.precision == "bf16")

    def __str__(self) -> str:
        return self._describe() if self.team.size == 1 else f"{self.team}; the first is on {self._describe()}"

    def _describe(self) -> str:
        if self.device != "cpu":
            gpu = wy.cuda.get_device_properties()
            return f"cuda:{wy.cuda.current_device()} ({gpu.name}, {gpu.total_memory / 2**30:.0f} GiB), {self.precision}"
        threads = wy.get_num_threads()
        text = f"cpu ({wy.cpu.get_instruction_set()}, {threads} thread{'s' * (threads > 1)}), {self.precision}"
        return f"{text}; not the GPU, since {self.obstacle}" if self.obstacle else text
