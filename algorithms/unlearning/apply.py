"""Apply a method: check that it may run, measure what it costs, and settle what can be claimed."""

import time
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from ...domain.errors import CheckFailed, Refusal, RetrainNeeded, RunFailed
from ...domain.guarantees import GuaranteeKind
from ...domain.params import Params
from ..certification.accountant import PrivacyAccountant
from ..certification.claims import Claim, claim_errors
from ..core.state_store import StateStore
from ..federation.fedavg import with_fresh_buffers
from ..federation.scope import Part
from ..models.closed_form.solver import TOLERANCE
from ..training import train
from .built_in import exact_is_trusted
from .method import Erasure, Method, Outcome


@dataclass(frozen=True)
class Applied:
    outcome: Outcome
    seconds: float
    bytes: int
    contacted: frozenset[str]


def model_errors(method: Method, params: Params) -> list[str]:
    if params.task not in method.tasks:
        wrong_task = f"it serves {' and '.join(method.tasks)}, and the task is {params.task}."
        return [wrong_task, *(method.errors(params) if method.guarantee is GuaranteeKind.CERTIFIED else [])]
    if params.imports_model and method.guarantee is not GuaranteeKind.EMPIRICAL:
        return ["the model was not trained here (federation.rounds is 0), so it cannot be. Use orthograd or auto."]
    errors = method.errors(params)
    if params.imports_model and not errors:
        return [
            f"it needs {hook.holds}, and this model was not trained here. Use orthograd."
            for hook in method.hooks(params)
        ]
    if params.certification.enabled and not errors:
        return [
            f"it works from {hook.holds}, and certified training keeps that from methods that add no noise. "
            "Set certification.mode=none to use it."
            for hook in method.hooks(params)
            if hook.watches_rounds and not hook.sees_unnoised
        ]
    return errors


def erasure_errors(method: Method, erasure: Erasure) -> list[str]:
    errors = model_errors(method, erasure.params)
    if not errors:
        errors = [
            f"it needs {hook.holds}, which this model's training did not store, or whose time is up. "
            f"Have {method.name} in erase.methods at the next training."
            for hook in method.hooks(erasure.params)
            if not erasure.state_store.has(hook.name)
        ] + method.request_errors(erasure)
    if unsupported := erasure.kinds - set(method.kinds):
        errors.append(
            f"it serves {' and '.join(method.kinds)} requests, and the batch has "
            f"{' and '.join(sorted(unsupported))} requests. Choose another method."
        )
    if erasure.goal not in method.goals:
        errors.append(
            f"it serves the goal {' and '.join(method.goals)}, and the batch's is {erasure.goal}. Choose another."
        )
    return errors


def apply(method: Method, erasure: Erasure) -> Applied:
    """Run and check the method. Afterwards the state store belongs to the new model.

    The costs are the method's alone, without checks and upkeep.
    """
    if errors := erasure_errors(method, erasure):
        raise Refusal(f"The method {method.name} cannot be used here:", errors)
    pretrained_on_erased = erasure.params.model.linearise and erasure.federation.server.count(Part.FORGET_PUBLIC)
    if pretrained_on_erased and method.guarantee is not GuaranteeKind.EXACT:
        raise RetrainNeeded(
            f"The requests remove public records that the network was pretrained on, which {method.name} would leave "
            "in it and no audit would test. Only retraining can serve this erasure."
        )
    metered = erasure.federation.metered()
    parent = PrivacyAccountant.load(erasure.state_store)
    started = time.perf_counter()
    outcome = method.run(replace(erasure, federation=metered))
    if not outcome.from_scratch:
        outcome = replace(outcome, model=with_fresh_buffers(metered, outcome.model, erasure.schedule))
    seconds = time.perf_counter() - started
    if not torch.isfinite(outcome.model.weights).all():
        raise RunFailed(f"{method.name} diverged, so no model was made. Lower its step size, or use another method.")

    guarantee = replace(outcome.guarantee, evidence={**outcome.guarantee.evidence, **method.verify(erasure, outcome)})
    if guarantee.kind is GuaranteeKind.EXACT and not exact_is_trusted(method):
        guarantee = replace(guarantee, evidence={**guarantee.evidence, **_check_exact(method, erasure, outcome)})
    if guarantee.kind is GuaranteeKind.CERTIFIED:
        claim = Claim(outcome.model, guarantee.evidence, PrivacyAccountant.load(erasure.state_store), metered.traffic)
        if errors := claim_errors(claim, parent, erasure.model, erasure.federation, erasure.params):
            raise CheckFailed(f"{method.name} claims a certificate that does not hold: {' '.join(errors)}")
    if outcome.from_scratch or guarantee.kind is not GuaranteeKind.EMPIRICAL:
        guarantee = guarantee.on_backbone(erasure.params.pretrained)
    if not outcome.from_scratch:
        guarantee = guarantee.after(erasure.guarantee) if erasure.guarantee else guarantee
        for hook in erasure.hooks:
            if erasure.state_store.has(hook.name):
                hook.after_erasure(erasure.state_store, erasure.federation, outcome.model)
    traffic = metered.traffic
    return Applied(replace(outcome, guarantee=guarantee), seconds, traffic.bytes, frozenset(traffic.contacted))


def _check_exact(method: Method, erasure: Erasure, outcome: Outcome) -> dict[str, float]:
    """Hold the result against a retraining, since an untrusted method's `verify` is only its own word."""
    if erasure.params.imports_model:
        raise CheckFailed(f"{method.name} claims to be exact, and there is no retraining to hold that against.")
    with TemporaryDirectory(
        dir=erasure.state_store.folder.parent if erasure.state_store.folder.exists() else None
    ) as folder:
        fresh = train(erasure.federation.metered(), erasure.params, StateStore(Path(folder, "state")))
    comparable = fresh.task.digest == outcome.model.task.digest
    distance = (fresh.weights - outcome.model.weights).norm().item() if comparable else float("inf")
    if not distance <= TOLERANCE:
        raise CheckFailed(f"{method.name} claims to be exact, and is {distance:.1e} away from a retrained model.")
    return {"distance_to_fresh_weights_at_most": distance, "tolerance": TOLERANCE}
