"""A run's summary, for its page in Prefect."""

from collections.abc import Sequence

from ...backends.prefect.story import leave_summary
from ...domain.metrics import usual
from ...domain.requests import Request, RequestState, id_ranges
from ...domain.versions import Version


def summarise_run(title: str, version: Version | None, requests: Sequence[Request] = ()) -> None:
    facts: dict[str, object] = {
        f"Requests that are {state.replace('_', ' ')}": id_ranges(one.id for one in requests if one.state is state)
        for state in RequestState
    }
    if version:
        test = usual(version.audit["utility"].get("metrics", {}).get("test", {}))
        facts |= {
            "Version": f"{version.number}, which is {version.status}",
            "Method": version.method,
            "Guarantee": version.guarantee.kind,
            "Verdict": version.verdict if version.parent else None,
            "Records removed": version.removed_records or None,
            "On the test records": ", ".join(
                f"{name} {value:.3f}" for name, value in test.items() if value is not None
            ),
            "MLflow run": version.run_id,
        }
    leave_summary(title, facts)
