"""The learning tasks, by name."""

from pkgutil import resolve_name

from .task import LearningTask

_TASKS = {
    "classify": "classify.task:Classify",
    "retrieve": "retrieval.task:Retrieve",
    "transcribe": "transcription.task:Transcribe",
}


def task_type(name: str) -> type[LearningTask]:
    return resolve_name(f"rescind.algorithms.models.{_TASKS[name]}")
