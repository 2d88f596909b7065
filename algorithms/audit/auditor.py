"""The audit of one batch of requests, for each method that is tried on it."""

from collections.abc import Callable, Collection
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor

from ...domain.audits import ATTACKS, Attack, Audit, Backdoor, CanaryBound, Finding, Level, Relearning, Result
from ...domain.errors import RescindError, RunFailed, SiteFailed
from ...domain.gate import confidence_for, pass_chance, vouching, why_too_few, why_undetected
from ...domain.goals import Goal
from ...domain.guarantees import GuaranteeKind
from ...domain.sites import OperationKind
from ..core.model import Model
from ..evaluation.membership import attack, rescaled
from ..evaluation.metrics import Reading, Signals, constant_predictor, read, signals_of, suppressed_by_request
from ..unlearning.method import Erasure, Method, Outcome
from .backdoor import backdoor_success
from .cache import AuditCache
from .canaries import canary_bound
from .curves import result_of
from .index import AuditIndex
from .levels import not_run, reference_kind
from .likelihood import lira_offline, lira_online, log_odds, rmia, rmia_ratios
from .relearn_attack import relearning
from .shadows import Shadows, short_reference, train_reference, untrained_reference

if TYPE_CHECKING:
    import pyarrow as pa

T = TypeVar("T")


class Auditor:
    """The auditor of one batch. It reads each model once, and writes to `cache_folder` only at level thorough."""

    def __init__(self, erasure: Erasure, cache_folder: Path, triggers: "pa.Table | None" = None) -> None:
        # An audit's messages are no part of what a method costs.
        self.erasure = replace(erasure, federation=erasure.federation.metered())
        self.level: Level = erasure.params.audit.level
        self._cache_folder, self._triggers = cache_folder, triggers
        self._known: dict[tuple[str, ...], Any] = {}

    def audit(self, method: Method | None, outcome: Outcome, budget: float = 1.0) -> Audit:
        """`budget` is this attempt's fraction of the request's error rate. Only level thorough needs the method."""
        confidence, half = confidence_for(budget), outcome.calibrated
        old, new = self.reading(self.erasure.model), self.reading(outcome.model)

        def result(values: Tensor) -> Result:
            scores, names = self.index.scores(values, audit_half=half), self.index.names(audit_half=half)
            if (found := result_of(scores, names, confidence)) is None:
                raise RunFailed("The scores are not numbers, or no forgotten record has a held-out one like it.")
            return found

        def finding(name: str) -> Finding:
            return Finding(result(self._scores(name, old, skipped)), result(self._scores(name, new, skipped, method)))

        others: dict[str, Callable[[], Any]] = {
            "mia_u": lambda: result(log_odds(old.signals.losses) - log_odds(new.signals.losses)),
            "backdoor": lambda: self._backdoor(outcome.model, confidence),
            "relearning": lambda: self._relearning(outcome.model),
            "canary": lambda: self._canary(method, outcome, budget),
        }
        skipped, found, failed = self._not_run(outcome.guarantee.kind), {}, {}
        for name in (name for name in ATTACKS if name not in skipped):
            try:
                found[name] = others.get(name, partial(finding, name))()
            except SiteFailed:
                raise
            except RescindError as error:
                failed[name] = error.one_line
        findings: dict[str, Finding] = {name: value for name, value in found.items() if name not in others}
        headline = next((name for name in ("reference", "loss") if name in findings), None)
        federation = self.erasure.federation
        suppresses_several = self.erasure.goal is Goal.SUPPRESS and len(federation.scope.forget) > 1
        return Audit(
            old.utility,
            new.utility,
            findings[headline].before.attack if headline else None,
            findings[headline].after.attack if headline else None,
            self.level,
            headline,
            findings,
            **{name: found.get(name) for name in others},
            removed_class_recall=new.removed_class_recall,
            not_run=skipped | failed,
            failed=tuple(failed),
            share=budget,
            suppressed=suppressed_by_request(federation, outcome.model) if suppresses_several else (),
            constant=constant_predictor(federation, self.erasure.model, outcome.model),
        )

    def attack_on(self, model: Model, like: Audit, half: bool) -> Attack | None:
        """That audit's headline attack, on another model."""
        if like.headline is None:
            return None
        values = self._scores(like.headline, self.reading(model), like.not_run)
        return attack(self.index.scores(values, audit_half=half), confidence_for(like.share))

    def why_untestable(self, budget: float) -> str | None:
        """The part of `why_no_pass` that trains and scores nothing."""
        federation, margin = self.erasure.federation, self.erasure.params.gate.leakage_margin
        if self.erasure.goal is Goal.SUPPRESS:
            return None
        if reason := federation.pool.refusal(OperationKind.SCORES, federation.forget_clients()):
            return f"No attack can test its result. {reason}"
        return why_too_few(attack(self.index.blank, confidence_for(budget)), margin)

    def why_no_pass(self, budget: float = 1.0) -> str | None:
        """Why no empirical result could pass, whatever the method. None if one might, and under the goal suppress."""
        if (reason := self.why_untestable(budget)) or self.erasure.goal is Goal.SUPPRESS:
            return reason
        confidence = confidence_for(budget)
        skipped, old = self._not_run(GuaranteeKind.EMPIRICAL), self.reading(self.erasure.model)
        try:
            gating = [name for name, kind in ATTACKS.items() if kind.gates and name not in skipped]
            scores = {name: self._scores(name, old, skipped) for name in gating}
        except SiteFailed:
            raise
        except RescindError as error:
            return f"An attack that the gate needs gives no result. {error.one_line}"
        return why_undetected(
            [found for name in vouching(scores) if (found := attack(self.index.scores(scores[name]), confidence))],
            budget,
        )

    def pass_chance(self, budget: float, *, on_half: bool) -> float:
        blind = attack(self.index.scores(self.index.blank.values, audit_half=on_half), confidence_for(budget))
        return pass_chance(blind, self.erasure.params.gate.leakage_margin) if blind else 0.0

    def reading(self, model: Model) -> Reading:
        return self._once(("reading", model.digest), lambda: read(self.erasure.federation, model))

    @cached_property
    def index(self) -> AuditIndex:
        return AuditIndex.of(self.erasure.federation, self.erasure.model.task, self.erasure.params.seed)

    def _scores(self, name: str, target: Reading, skipped: Collection[str], method: Method | None = None) -> Tensor:
        """An attack's scores, higher for a likely member. With no method, U-LiRA's shadows are not unlearned."""
        losses = target.signals.losses
        match name:
            case "loss":
                return -losses
            case "reference":
                return self._reference_signals().losses - losses
            case "margin" | "rank":
                if target.signals.margins is None or target.signals.ranks is None:
                    raise RunFailed("The task does not say where the right answer stands among its outputs.")
                reference = None if "reference" in skipped else self._reference_signals().margins
                return rescaled(target.signals.margins if name == "margin" else -target.signals.ranks, reference)
            case "cosine":
                frozen = None if self.erasure.params.imports_model else self._reference_signals().cosines
                assert target.signals.cosines is not None
                return target.signals.cosines - (0 if frozen is None else frozen)
            case "rmia":
                on_test = self._shadows.losses("test")
                population = rmia_ratios(target.test_losses, on_test, torch.zeros_like(on_test, dtype=torch.bool))
                return rmia(rmia_ratios(losses, self._shadows.losses(), self._shadows.included), population)
            case "u_lira" if method is not None:
                return lira_online(
                    log_odds(losses), log_odds(self._shadows.unlearned_losses(method)), self._shadows.included
                )
            case _:
                lira = lira_offline if name == "lira_offline" else lira_online
                return lira(log_odds(losses), log_odds(self._shadows.losses()), self._shadows.included)

    def _backdoor(self, model: Model, confidence: float) -> Backdoor:
        triggers = self._triggers
        assert triggers is not None
        before, after = (
            self._once(
                ("backdoor", audited.digest, str(confidence)),
                partial(backdoor_success, self.erasure.federation, audited, triggers, confidence),
            )
            for audited in (self.erasure.model, model)
        )
        return Backdoor(before, after, len(triggers))

    def _relearning(self, model: Model) -> Relearning:
        members, retrained = (
            self.index.blank.members,
            None if self.erasure.params.imports_model else self._reference(),
        )
        target = self.reading(self.erasure.model).signals.losses[members].mean().item()
        return relearning(self.erasure, model, retrained, members, target)

    def _canary(self, method: Method | None, outcome: Outcome, budget: float) -> CanaryBound:
        assert method is not None
        blank, reference = self.index.blank, self._reference()
        return canary_bound(self.erasure, method, outcome.guarantee, blank, reference, self._cache, budget)

    def _reference(self) -> Model:
        erasure, params = self.erasure, self.erasure.params
        retrain = partial(train_reference, erasure.federation, params)
        makers = {
            "untrained": lambda: untrained_reference(erasure.model, params.seed),
            "short": lambda: short_reference(erasure),
            "retrained": lambda: self._cache.trained("reference", retrain)[0],
        }
        return self._once(("reference",), makers[reference_kind(erasure, self.level)])

    def _reference_signals(self) -> Signals:
        return self._once(("reference", "signals"), lambda: signals_of(self.erasure.federation, self._reference()))

    def _not_run(self, guarantee: GuaranteeKind) -> dict[str, str]:
        return not_run(self.erasure, self.level, guarantee, has_triggers=self._triggers is not None)

    def _once(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    @cached_property
    def _cache(self) -> AuditCache:
        return AuditCache.of(self.erasure, self._cache_folder)

    @cached_property
    def _shadows(self) -> Shadows:
        return Shadows(self.erasure, self._cache, self.index.blank.subjects)
