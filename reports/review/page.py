"""One self-contained page: no script, nothing fetched, and no fact that is not in the records."""

from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from ...domain.audits import ATTACKS, Audit
from ..checks import other_checks
from ..figures import moment
from ..templates import render
from . import attacks, models, quality, records
from .attack_plots import finding_plots, interval_plot, result_plots
from .cost_plots import cost_plots
from .evidence import Evidence
from .lineage_graph import SHOWN, lineage_graph
from .summary import summarise


@dataclass(frozen=True)
class Frame:
    """What the console puts around the page. Its decision takes the place of the commands."""

    style: Markup
    header: Markup
    decision: Markup | None


def render_review(evidence: Evidence, frame: Frame | None = None) -> str:
    version, comparison = evidence.version, evidence.comparison
    return render(
        "review/page.html",
        frame=frame,
        version=version,
        created=moment(version.created),
        written=moment(evidence.written.isoformat()),
        summary=summarise(evidence, with_commands=not (frame and frame.decision)),
        side_by_side=models.side_by_side(evidence),
        metrics=quality.metrics_table(evidence),
        clients=quality.clients_table(evidence),
        calibration=quality.calibration_plot(evidence),
        audit=evidence.audit and _audit_parts(evidence, evidence.audit),
        metric=evidence.metric,
        comparison=comparison and models.comparison_table(comparison),
        comparison_origin=comparison and models.comparison_origin(comparison, version),
        cost_plots=cost_plots(comparison, version.method) if comparison else [],
        attempts=records.attempts_table(evidence),
        requests=records.requests_table(evidence),
        lineage=lineage_graph(evidence.versions, version),
        versions_left_out=max(len(evidence.versions) - SHOWN, 0),
        provenance=records.provenance(evidence),
        history=records.history_table(evidence),
    )


def asks_for_decision(page: str) -> bool:
    """Whether the page was written for a challenger. One that does not say is taken to be."""
    return '<meta name="status" content="challenger">' in page or '<meta name="status"' not in page


def _audit_parts(evidence: Evidence, audit: Audit) -> dict[str, Any]:
    two_versions = audit.mia_u
    return {
        "level": audit.level,
        "withheld": {name: ATTACKS[name].title for name in audit.disclosure.attacks} if audit.disclosure else {},
        "role": attacks.attack_role(evidence),
        "has_margin": evidence.margin is not None,
        "intervals": interval_plot(audit.findings, evidence.margin) if audit.findings else None,
        "findings": attacks.findings_table(audit),
        "partial_leaks": attacks.partial_leaks_table(audit),
        "plots": [(ATTACKS[name], finding_plots(finding)) for name, finding in audit.findings.items()],
        "exposed": attacks.exposed_table(audit),
        "other_checks": other_checks(audit),
        "not_run": attacks.not_run(audit),
        "two_versions": two_versions and attacks.two_version_figures(two_versions),
        "two_version_plots": two_versions and result_plots({"after": ("Scores", two_versions)}),
    }
