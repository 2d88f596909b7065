"""Work out what a certified erasure would cost."""

from typing import Literal

from ...algorithms.certification.planner import make_plan
from ...algorithms.federation.scope import Scope
from ...domain.plans import Plan
from ...domain.progress import progress
from ..context import Run, step


@step
def plan_erasure(run: Run, share: float, method: Literal["r2d", "d2d"]) -> Plan:
    progress.info("Starting the clients")
    blocked = run.ledger.snapshot().blocked
    return make_plan(run.federation.within(Scope(absent=blocked)), run.params, share, method)
