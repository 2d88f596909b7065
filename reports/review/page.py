"""One self-contained page: no script, nothing fetched, and no fact that is not in the records."""

from typing import Any

from ...domain.audits import ATTACKS, Audit
from ..templates import render
from . import attacks, models, records
from .attack_plots import finding_plots, interval_plot, roc_plot, score_plot
from .cost_plots import cost_plots
from .evidence import Evidence
from .figures import moment
from .lineage_graph import SHOWN, lineage_graph
from .summary import summarise


def render_review(evidence: Evidence) -> str:
    version, comparison, metric = evidence.version, evidence.comparison, evidence.metric
    return render(
        "review/page.html",
        version=version,
        created=moment(version.created),
        written=moment(evidence.written.isoformat()),
        summary=summarise(evidence),
        side_by_side=models.side_by_side(evidence),
        audit=evidence.audit and _audit_parts(evidence, evidence.audit),
        metric=metric,
        comparison=models.comparison_table(evidence),
        comparison_origin=models.comparison_origin(evidence),
        cost_plots=cost_plots(comparison, metric, version.method) if comparison else [],
        attempts=records.attempts_table(evidence),
        requests=records.requests_table(evidence),
        lineage=lineage_graph(evidence.versions, version),
        versions_left_out=max(len(evidence.versions) - SHOWN, 0),
        provenance=records.provenance(evidence),
        history=records.history_table(evidence),
    )


def _audit_parts(evidence: Evidence, audit: Audit) -> dict[str, Any]:
    two_versions = audit.mia_u
    plots = [roc_plot({"after": two_versions}), score_plot(two_versions.histogram, "Scores")] if two_versions else []
    return {
        "level": audit.level,
        "role": attacks.attack_role(evidence),
        "has_margin": evidence.margin is not None,
        "intervals": interval_plot(audit.findings, evidence.margin) if audit.findings else None,
        "findings": attacks.findings_table(audit),
        "plots": [(ATTACKS[name], finding_plots(finding)) for name, finding in audit.findings.items()],
        "exposed": attacks.exposed_table(audit),
        "other_checks": attacks.other_checks(audit),
        "not_run": attacks.not_run(audit),
        "two_versions": two_versions and attacks.two_version_figures(two_versions),
        "two_version_plots": [plot for plot in plots if plot],
    }
