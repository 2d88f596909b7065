"""One Newton step on the server or, after training with certification.mode=residual, as many as a certificate needs.

w⁻ = w − H_P⁻¹ g_S, where g_S is the retained clients' gradient and H_P the Hessian on the server's public records.
As in the authors' code the gradient is the retained clients', which is right even if FedAvg has not converged.
They solve the system with Adam; here it is Cholesky for a linear head and conjugate gradients for a network.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, Context
from typing import Any

from ....domain.certificates import Budget, Residual
from ....domain.errors import InputError
from ....domain.guarantees import Guarantee, GuaranteeKind
from ....domain.params import Params
from ....domain.params.setting import Section, setting
from ....domain.task_kinds import Trait, tasks_with
from ...certification.accountant import AccountantHook, certified, covering_account, release
from ...certification.preconditions import mode_errors
from ...certification.solver import converge
from ...certification.trainer import gradient_length
from ...federation.hooks import TrainingHook
from ...federation.scope import Part
from ...models.classify.curvature import Curvature
from ...models.classify.task import Classify
from ...models.closed_form import is_closed_form, solver_for
from ..method import Erasure, Method, Outcome, empirical
from .distance import distance_at_most
from .gradients import gradient_hook, stored_gradient
from .overshoot import HARMFUL, held_out_overshoot


@dataclass(frozen=True)
class FedRemovalConfig(Section):
    solver_tolerance: float = setting(
        1e-3, "A network's Newton step is solved until its residual is this fraction of the gradient.", gt=0, lt=1
    )


class FedRemoval(Method[FedRemovalConfig]):
    name = "fedremoval"
    summary = "F2L2: one Newton step on the server. With certification.mode=residual it converges and is certified."
    config_type = FedRemovalConfig
    guarantee = GuaranteeKind.CERTIFIED
    tasks = tasks_with(Trait.HEAD, Trait.CLASSES)
    contacts = "no client for a client request, otherwise the forget clients; for a certificate, the remaining clients"

    def errors(self, params: Params) -> list[str]:
        if params.certification.enabled:
            return mode_errors(params, ["residual"])
        if not params.model.is_quadratic:
            return ["it needs a quadratic loss: set model.head=ridge, or model.linearise=true for an mlp or cnn."]
        return []

    def hooks(self, params: Params) -> list[TrainingHook]:
        return [AccountantHook() if params.certification.enabled else gradient_hook(params)]

    def run(self, erasure: Erasure) -> Outcome:
        return _certified_removal(erasure) if erasure.params.certification.enabled else self._newton_step(erasure)

    def verify(self, erasure: Erasure, outcome: Outcome) -> Mapping[str, Any]:
        """The loss is μ-strongly convex, so ‖w − w*‖ ≤ ‖∇L(w)‖/μ, whatever the step did."""
        if outcome.guarantee.kind is GuaranteeKind.CERTIFIED:
            # `apply` checks the certificate. A measured distance beside it would tell what the noise is there to hide.
            return {}
        task = outcome.model.task
        assert isinstance(task, Classify)
        return {
            "distance_to_optimum_at_most": gradient_length(erasure.federation, outcome.model) / task.ridge,
            "same_preprocessing_as_retraining": task.preprocessor.close_to(
                Classify.fit_preprocessing(erasure.params, erasure.federation).preprocessor
            ),
        }

    def _newton_step(self, erasure: Erasure) -> Outcome:
        solver = solver_for(erasure.params) if is_closed_form(erasure.params) else None
        if solver and (stepped := solver.newton_step(erasure.federation, erasure.state_store, erasure.model)):
            # Its curvature is that of every retained record, so the step neither falls short nor overshoots.
            done = empirical("One Newton step was taken, with the curvature of the stored sums, on the old features.")
            return Outcome(stepped, done, details={"public_records": 0, "overshoot": 1.0})
        task, tolerance = erasure.model.task, self.config.solver_tolerance
        features = erasure.federation.server.records(task, Part.PUBLIC)["features"]
        if not len(features):
            raise InputError("fedremoval needs records in the server's public split, and there are none.")
        weights, gradient = stored_gradient(erasure)
        curvature = Curvature.of(task, features)
        step = curvature.solve(gradient, tolerance)
        unsolved = ((curvature.times(step) - gradient).norm() / gradient.norm()).item() if gradient.any() else 0.0
        overshoot = held_out_overshoot(task, features, gradient)

        warnings = []
        if overshoot >= HARMFUL:
            warnings.append(
                f"The server's {len(features):,} public records are too few to trust the step: on held-out ones the "
                f"loss curves {overshoot:.1f} times as much as the step assumed, and from 2 on it lands further from "
                "retraining than it began. Add public records, raise model.ridge, or use exact or retrain."
            )
        if unsolved > tolerance:
            warnings.append(
                f"The solver stopped at a residual of {unsolved:.1e}, above methods.fedremoval.solver_tolerance "
                f"({tolerance:g}). Raise that, or model.ridge."
            )
        lock = erasure.model.lock
        stepped = lock.project(weights - step) if lock else weights - step
        distance = distance_at_most(weights - stepped, gradient, task.ridge)
        statement = (
            "One Newton step was taken, with the curvature of the server's public records. The server's own data "
            f"proves that it ended within a distance of {_rounded_up(distance)} of the retained records' optimum. "
            "That is no (ε, δ) certificate, and only the audit speaks for what the weights still reveal."
        )
        return Outcome(
            erasure.model.with_weights(stepped),
            Guarantee(GuaranteeKind.EMPIRICAL, statement, {"server_only_distance_at_most": distance}),
            details={"public_records": len(features), "overshoot": overshoot},
            warnings=tuple(warnings),
        )


def _rounded_up(bound: float) -> str:
    return f"{float(Context(prec=3, rounding=ROUND_CEILING).create_decimal_from_float(bound)):g}"


def _certified_removal(erasure: Erasure) -> Outcome:
    federation, params, ridge = erasure.federation, erasure.params, erasure.model.task.ridge
    accountant = covering_account(erasure.state_store, erasure.model, federation, params)
    assert accountant.unnoised is not None
    route = Residual(tolerance=Budget(params.certification).tolerance(ridge), strong_convexity=ridge)
    guarantee = certified(
        accountant, route, params, "The gradient on the retained records is back within its tolerance."
    )
    unnoised = converge(federation, erasure.model.with_weights(accountant.unnoised), route.tolerance)
    return Outcome(release(accountant, unnoised, route, erasure.state_store, federation, params), guarantee)
