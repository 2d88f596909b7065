"""DVC and git: record data versions, and delete old ones."""

from .deleting import Swept, count_old_data, delete_old_data
from .objects import object_ids
from .recording import STAGES, push, record, start_versioning, was_interrupted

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
