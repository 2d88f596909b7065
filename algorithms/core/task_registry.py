"""The learning tasks, by name."""

from pkgutil import resolve_name

from ...domain.errors import InputError
from ...domain.task_kinds import task_kinds
from .task import LearningTask


def task_type(name: str) -> type[LearningTask]:
    if name not in task_kinds():
        raise InputError(f"The task {name!r} comes from a package that is not installed here. Install it.")
    return resolve_name(task_kinds()[name].model)
