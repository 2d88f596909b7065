"""DVC and git: record data versions, and delete old ones."""

from .commit import STAGES, push, record, start_versioning, was_interrupted
from .objects import object_ids
from .purge import Swept, count_old_data, delete_old_data

__all__ = [
    "STAGES",
    "Swept",
    "count_old_data",
    "delete_old_data",
    "object_ids",
    "push",
    "record",
    "start_versioning",
    "was_interrupted",
]
