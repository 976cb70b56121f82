"""The tasks, one file each."""

from wherry.errors import UserError

from .task import Task
from .text_classification import TextClassification

TASKS: dict[str, type[Task]] = {task.name: task for task in (TextClassification,)}


def task_named(name: str) -> type[Task]:
    if name not in TASKS:
        raise UserError(f"there is no task {name!r}; the tasks are {', '.join(TASKS)}")
    return TASKS[name]
