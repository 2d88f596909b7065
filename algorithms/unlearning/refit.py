"""Refit the preprocessing after an inexact erasure. Two means of a column give away the value that was removed."""

from dataclasses import replace

import torch
from torch import Tensor

from ..core.forget_lock import ForgetLock
from ..core.task import Refit
from ..federation.fedavg import with_fresh_buffers
from .method import Erasure, Outcome

_VANISHED = 1e-6


def refitted(erasure: Erasure, outcome: Outcome) -> Outcome:
    """The outcome with nothing fitted on the forgotten records. The state store is carried over with the weights."""
    model, federation = outcome.model, erasure.federation.metered()
    if outcome.from_scratch or (refit := model.task.refitted(erasure.params, federation)) is None:
        return outcome
    for hook in erasure.hooks:
        if erasure.state_store.has(hook.name):
            hook.after_refit(erasure.state_store, federation, refit)
    weights = refit.carry(model.weights)
    lock = model.lock and _carried(model.lock, refit, weights)
    model = replace(model, task=refit.task, weights=weights, lock=lock)
    return replace(outcome, model=with_fresh_buffers(federation, model, erasure.schedule))


def _carried(lock: ForgetLock, refit: Refit, weights: Tensor) -> ForgetLock:
    """Only a classifier is refitted, and its lock has one block."""
    (basis,) = lock.basis
    vectors, lengths, _ = torch.linalg.svd(torch.stack(list(map(refit.carry, basis.T)), dim=1), full_matrices=False)
    return ForgetLock.holding([vectors[:, lengths > _VANISHED]], weights, lock.pull)
