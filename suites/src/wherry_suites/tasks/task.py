"""What the tasks share: a model's way from its checkpoint, through training, to its export."""

from __future__ import annotations

import copy
import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

import wherry as wy
from wherry import nn
from wherry.errors import UserError
from wherry.files import json_bytes
from wherry.nn.integers import IntegerMatrix
from wherry_distributed import all_gather_object

from ..data.batches import Indices, Tensors, on_device, within_budget
from ..data.columns import Columns
from ..data.examples import Examples
from ..data.readers import Source
from ..data.tokens import Encoder
from ..hardware import Hardware
from ..job import Job, flag
from ..training.memory import within_available_memory
from ..training.objective import Objective
from ..zoo import Pretrained, adaptation, family_of, quantized
from ..zoo.config import Config
from ..zoo.peft import write_adapter
from ..zoo.pretrained import write_model

T = TypeVar("T")

_OUTDATED = ("_name_or_path", "_num_labels", "num_labels", "torch_dtype", "auto_map", "finetuning_task", "problem_type")


def _stored_settings(pretrained: Pretrained) -> dict[str, Any]:
    settings = Config(pretrained.config).section("wherry")
    settings.count("max_length", 1)
    if not all(isinstance(name, str) for name in settings.section("columns").values.values()):
        raise UserError(f"the config of {pretrained.name} has a column whose name is not text")
    return {key: value for key, value in settings.values.items() if value is not None}


class Task(Objective, ABC):
    """A model together with the way that data reaches it."""

    name: ClassVar[str]
    head: ClassVar[str]  # how the class names of transformers end for this task
    peft_task: ClassVar[str | None] = None
    takes: ClassVar[tuple[type, ...]]  # the configs of the backbones that it can use
    roles: ClassVar[tuple[str, ...]]  # of its columns
    options: ClassVar[tuple[str, ...]] = ("max_length",)  # of those that only some tasks have
    watched = "loss"  # the score by which one model is better than another
    keeps_head = True  # whether the checkpoint's classifier is of use
    picks_one_label = False  # for each whole row
    carried = "num_batches_tracked|mask_token"  # matches the stored tensors that an export keeps, though we use none
    hardware: Hardware

    def __init__(self, pretrained: Pretrained, settings: dict[str, Any]) -> None:
        """`settings`, such as the columns, are stored with the export."""
        self.pretrained, self.settings, self.family = pretrained, settings, family_of(pretrained)
        self.config = self.family.config
        if not isinstance(self.config, self.takes):
            raise UserError(
                f"{pretrained.name} is a {self.family.name} model, which cannot be used for {self.name}; "
                "`wherry zoo` lists some that can"
            )

    # What each task decides

    @classmethod
    @abstractmethod
    def plan(cls, job: Job) -> tuple[Self, Examples, Examples | None]:
        """Checks the job's data, and only then looks for its model. Returns the training and evaluation examples."""

    @abstractmethod
    def build(self) -> nn.Module:
        """The model, with a `backbone`. Its weights are filled in later."""

    @abstractmethod
    def read(self, source: Source, columns: Columns, *, labelled: bool) -> Examples: ...

    @abstractmethod
    def evaluate(self, examples: Examples) -> dict[str, float]: ...

    @abstractmethod
    def predict(self, examples: Examples, rows: Indices) -> list[dict[str, Any]]: ...

    @abstractmethod
    def files(self) -> dict[str, bytes]:
        """Those of the export other than the weights and config.json."""

    def exported_config(self) -> dict[str, Any]:
        kept = {key: value for key, value in self.pretrained.config.items() if key not in _OUTDATED}
        kept.pop(quantized.VERSION_KEY, None)
        own = {"architectures": [self.family.class_name(self.head)], "dtype": "float32", "wherry": self.settings}
        return kept | own

    def purpose(self) -> dict[str, Any]:
        """The options of the job that made this model, as far as they say what it is for."""
        return {"task": self.name}

    def exported_name(self, stored_name: str) -> str:
        return stored_name

    @classmethod
    def fits(cls, pretrained: Pretrained) -> bool:
        """Whether a model has this task's head."""
        return any(str(name).endswith(cls.head) for name in pretrained.config.get("architectures") or [])

    # Loading

    @classmethod
    def require_roles(cls, columns: Iterable[str]) -> None:
        for role in set(columns).difference(cls.roles):
            raise UserError(
                f"{cls.name} has no --{role}-column; it has {', '.join(f'--{r}-column' for r in cls.roles)}"
            )

    @classmethod
    def begin(
        cls, job: Job, say: Callable[[str, str], None] = lambda label, text: None, hardware: Hardware | None = None
    ) -> tuple[Self, Examples, Examples | None]:
        """The task with its model ready to train, and its examples, which are reported before the weights load."""
        cls.require_roles(job.columns)
        for option in job.changed("max_length", "problem", "augment").keys() - cls.options:
            raise UserError(f"{flag(option)} has no meaning for {cls.name}")
        hardware = hardware or Hardware.for_job(job)
        task, examples, held_out = cls.plan(job)
        generator = wy.Generator().manual_seed(job.seed)
        if job.eval_fraction:
            examples, held_out = examples.split(job.eval_fraction, generator)
        say("train", examples.summary)
        if held_out:
            say("eval", held_out.summary)
        if job.dropout is not None:
            task.config = task.config.with_dropout(job.dropout)
        with within_available_memory(hardware):
            task._load(hardware, generator)
            task._adapt(job, generator)
        return task, examples, held_out

    @classmethod
    def open(cls, pretrained: Pretrained, hardware: Hardware, floats: bool = False) -> Self:
        """A model that has been trained for this task. With `floats`, integer weights are widened."""
        task = cls(pretrained, _stored_settings(pretrained))
        task._load(hardware, None, floats)
        task.for_inference()
        task._place()
        task.model.eval()
        return task

    def for_inference(self) -> None:
        """A chance to freeze weights, which lets them stay in 16 bits."""

    def _load(self, hardware: Hardware, generator: wy.Generator | None, floats: bool = True) -> None:
        """With a generator, the parts of the head that the checkpoint lacks start at random."""
        mapped = hardware.team.size > 1  # a rank then reads only the parts that it keeps
        self.hardware, weights = hardware, self.pretrained.weights(mapped)
        with nn.init.skipped():
            self.model = self.build()
        if not floats:
            self.family.load_integers(self.model, weights, self.pretrained.name)
        self.new_weights = self.family.load(
            self.model,
            weights,
            self.pretrained.name,
            ignored=lambda name: name.startswith(("classifier.", "tagger.")) and not self.keeps_head,
            optional=lambda name: generator is not None and not name.startswith(("backbone.", "head.")),
            as_views=mapped,
        )
        self._carried = {self.family.full(name): x for name, x in weights.items() if re.search(self.carried, name)}
        # Of the config and the start of each weight: enough to tell models apart, and quick however large they are.
        digest = hashlib.sha256(json.dumps(self.pretrained.config, sort_keys=True).encode())
        for name, weight in self.model.state_dict().items():
            if name in self.new_weights:
                self.initialise(name, weight, generator)
            else:
                digest.update(weight.reshape(-1)[:4096].float().numpy().tobytes())
        self.fingerprint = digest.hexdigest()

    def initialise(self, name: str, weight: wy.Tensor, generator: wy.Generator | None) -> None:
        nn.init.normal_(weight, 0, self.config.initializer_range * name.endswith("weight"), generator)

    def _choose_trained(self, job: Job, generator: wy.Generator) -> None:
        if job.freeze_layers is not None:
            adaptation.freeze(self.model, job.freeze_layers)
        if job.lora_rank:
            adaptation.add_adapters(self.model, self.family, job.lora_rank, job.lora_alpha or job.lora_rank, generator)

    def _adapt(self, job: Job, generator: wy.Generator) -> None:
        self._job, count = job, sum(parameter.numel() for parameter in self.model.parameters())
        self._choose_trained(job, generator)
        if job.checkpoint_activations:
            adaptation.checkpoint_layers(self.model)
        trained = sum(parameter.numel() for parameter in self.model.parameters() if parameter.requires_grad)
        if not trained:
            raise UserError(f"--freeze-layers {job.freeze_layers} leaves nothing to train")
        new = ", ".join(dict.fromkeys(name.partition(".")[0] for name in self.new_weights))
        self.summary = f"{self.pretrained.name}, {count / 1e6:.1f}M parameters"
        self.summary += f" (new: {new})" if new else ""
        self.summary += f", {trained / 1e6:.2f}M trained" if trained != count else ""
        self._place()

    def unload(self) -> None:
        del self.model
        vars(self).pop("pipeline", None)

    def _place(self) -> None:
        if self.hardware.team.size > 1:
            self.trained_shapes = {name: p.shape for name, p in self.model.named_parameters() if p.requires_grad}
            self.pipeline = self.hardware.team.divide(self.model)
        self._rounded = adaptation.settle_dtypes(self.model, narrow=self.hardware.precision == "bf16")
        self.model.to(self.hardware.device)

    def text_encoder(self, shortest: int, usual: int | None = None) -> Encoder:
        """For a task on text. It also settles `max_length`."""
        most, asked = self.config.positions, self.settings.get("max_length")
        self.max_length = self.settings["max_length"] = asked or min(usual or most, most)
        if not shortest <= self.max_length <= most:
            raise UserError(f"--max-length must be from {shortest} to {most} for {self.pretrained.name}, got {asked}")
        side = Config(self.pretrained.json("tokenizer_config.json")).choice(
            "truncation_side", "right", ("left", "right")
        )
        return Encoder(self.pretrained.tokenizer, self.config.vocabulary, self.pretrained.name, side)

    # Running

    @contextmanager
    def inferring(self) -> Iterator[None]:
        self.model.eval()
        with wy.no_grad(), self.hardware.autocast():
            yield

    def in_batches(self, examples: Examples) -> Iterator[Indices]:
        """All rows in order, in batches large enough to keep the device busy and no larger."""
        threads = self.hardware.team.most(wy.get_num_threads())
        budget = min(max(512 * threads, 1024), 8192) if self.hardware.device == "cpu" else 16384
        return within_budget(np.arange(len(examples)), examples.costs, budget)

    def for_each_batch(self, examples: Examples, function: Callable[[Indices], T]) -> Iterator[tuple[Indices, T]]:
        """The rows of `in_batches`, with what `function` makes of them in one call of the model, on any rank."""
        batches, team = self.in_batches(examples), self.hardware.team
        return team.each(batches, function, self.pipeline) if team.size > 1 else ((x, function(x)) for x in batches)

    def tensors(self, examples: Examples, rows: Indices) -> Tensors:
        return on_device(self.batch(examples, rows), self.hardware.device)

    def score(self, examples: Any) -> dict[str, float]:
        with self.inferring():
            return self.evaluate(examples) | {"rows": len(examples)}

    # Writing

    def export(self, folder: Path) -> None:
        team = self.hardware.team
        whole = self._joined(folder) if team.divides else self
        team.by_first(lambda: whole.write(folder))

    def _joined(self, folder: Path) -> Self:
        """On the first rank, this task with the whole model."""
        team, whole = self.hardware.team, copy.copy(self)
        whole._rounded = list({name for names in all_gather_object(self._rounded, team.mesh.group) for name in names})
        if team.is_first:
            with nn.init.skipped():
                whole.model = self.build()
                whole._choose_trained(self._job, wy.Generator())
        team.gather(self.model, whole.model if team.is_first else None, folder)
        return whole

    def write(self, folder: Path, integers: Mapping[str, IntegerMatrix] | None = None) -> None:
        """In float32, with adapters merged. A frozen weight that was rounded for training is taken from its source.

        `integers` take the place of the weights of those layers.
        """
        matrices = {f"{name}.weight": matrix for name, matrix in (integers or {}).items()}
        state = {name: tensor.cpu() for name, tensor in self.model.state_dict().items() if name not in matrices}
        if self._rounded:
            state |= self.family.read({name: state[name] for name in self._rounded}, self.pretrained.weights(), "")
        for name, tensor in state.items():
            state[name] = tensor.float()
        if any(adaptation.adapted(self.model)):
            base = str(self.pretrained.folder or self.pretrained.name)
            write_adapter(folder / "adapter", self.model, self.family, base, self.peft_task, self.exported_name)
            adaptation.merge(self.model, state)
        weights = self._carried | self.family.export(state) | self.family.export_integers(matrices)
        config = self.exported_config() | ({quantized.VERSION_KEY: quantized.VERSION} if matrices else {})
        write_model(
            folder,
            quantized.WEIGHTS if matrices else "model.safetensors",
            {self.exported_name(name): tensor for name, tensor in weights.items()},
            self.files() | {"config.json": json_bytes(config)},
        )
