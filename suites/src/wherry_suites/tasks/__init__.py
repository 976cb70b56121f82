"""The tasks, one file each."""

from wherry.errors import UserError

from .causal_lm import CausalLM
from .embedding import Embedding
from .image_classification import ImageClassification
from .task import Task
from .text_classification import TextClassification
from .token_classification import TokenClassification

# In the order in which a model is tried for them: only to tell an embedding model does it take a second file.
TASKS: dict[str, type[Task]] = {
    task.name: task for task in (TextClassification, TokenClassification, CausalLM, ImageClassification, Embedding)
}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise UserError(f"there is no task {name!r}; the tasks are {', '.join(TASKS)}")
    return TASKS[name]
