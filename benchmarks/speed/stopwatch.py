"""Time one piece of work, and the functions that it spends its time in."""

import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar
from unittest.mock import patch

T = TypeVar("T")


def timed(work: Callable[[], T], clock: Callable[[], float] = time.process_time) -> tuple[T, float]:
    started = clock()
    return work(), clock() - started


def profiled(work: Callable[[], T], parts: Mapping[str, tuple[object, str]]) -> tuple[T, float, dict[str, float]]:
    """Also the CPU seconds of each part, which is a class or module and a function's name. Parts must not nest.

    cProfile would slow Python's share down, and need a second run.
    """
    spent = dict.fromkeys(parts, 0.0)

    def counting(part: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result, seconds = timed(lambda: function(*args, **kwargs))
            spent[part] += seconds
            return result

        return call

    with ExitStack() as stack:
        for part, (owner, name) in parts.items():
            stack.enter_context(patch.object(owner, name, counting(part, getattr(owner, name))))
        result, seconds = timed(work)
    return result, seconds, {**spent, "other": seconds - sum(spent.values())}
