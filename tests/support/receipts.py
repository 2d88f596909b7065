"""A real ledger and the real life cycle, with models and purges that are only written down."""

from dataclasses import asdict
from datetime import date
from types import SimpleNamespace

from rescind.backends.workspace import Workspace
from rescind.domain.audits import Attack, Audit, Exposed, Finding, Result, Utility
from rescind.domain.certificates import Certificate, Residual
from rescind.domain.deadlines import Regime
from rescind.domain.disclosure import Disclosure
from rescind.domain.gate import Verdict
from rescind.domain.guarantees import Guarantee, GuaranteeKind
from rescind.domain.lifecycle import Transition
from rescind.domain.params import Params
from rescind.domain.requests import Request, RequestKind, RequestState, Selector
from rescind.domain.versions import TRAINED, Status, Version
from rescind.service import decisions
from rescind.service.receipts import receipt_of
from rescind.tasks.release.finish import reconcile
from rescind.tasks.release.register import register

EXACT = Guarantee(GuaranteeKind.EXACT, "Fitted again.", {"records": 90})
EMPIRICAL = Guarantee(GuaranteeKind.EMPIRICAL, "Nothing is proved.")
CERTIFIED = Guarantee(
    GuaranteeKind.CERTIFIED,
    "Solved again, with noise.",
    Certificate(
        epsilon=1.0, delta=1e-5, sigma=0.1, releases=(Residual(tolerance=1e-5, strong_convexity=1e-3),)
    ).to_json(),
)
_UTILITY = Utility("accuracy", 0.7, 0.9, 0.8, {"retain": {"accuracy": 0.9}, "test": {"accuracy": 0.8}})
_BEFORE, _AFTER = Attack(0.7, 0.6, 0.8, 50, 60), Attack(0.1 + 0.2, 0.25, 0.55, 50, 60)
_FINDING = Finding(Result(_BEFORE), Result(_AFTER, exposed=(Exposed("0123456789ab", 2.0, 1.0),)))
AUDIT = Audit(
    _UTILITY, _UTILITY, _BEFORE, _AFTER, headline="loss", findings={"loss": _FINDING}, disclosure=Disclosure(10, 50)
)


class Books:
    def __init__(self, folder):
        self.workspace = Workspace(folder)
        self.workspace.create(commits=False)
        self.ledger = self.workspace.ledger
        registry = SimpleNamespace(name="rescind", register=lambda draft, *_: draft, mirror=lambda _: None)
        self.run = SimpleNamespace(
            workspace=self.workspace, ledger=self.ledger, registry=registry, params=Params(), residence=None
        )

    def file(self, value="ada", kind=RequestKind.SUBJECT, keyword=False):
        selector = Selector(kind, value if keyword else self.workspace.pseudonym(kind, value), keyword)
        dates = date(2026, 1, 31), date(2026, 2, 28)
        return self.ledger.add_request(
            Request("", selector, value, RequestState.OPEN, Regime.GDPR, *dates, note=value)
        ).id

    def train(self):
        return self.register(TRAINED, EXACT, parent=None, audit={"utility": asdict(_UTILITY)})

    def register(self, method, guarantee, **facts):
        requests, number = self.ledger.requests(), len(self.ledger.versions()) + 1
        parent = self.ledger.snapshot().newest_live
        served = [one.id for one in requests if one.state in (RequestState.OPEN, RequestState.DATA_ERASED)]
        defaults = {
            "parent": parent and parent.number,
            "verdict": Verdict.PASS,
            "reasons": (),
            "requests": tuple(served),
            "excludes": tuple(one.id for one in requests if one.blocks_training),
            "created": "",
            "token": f"token{number}",
            "params": {"gate": {"leakage_margin": 0.1}},
            "code_version": "0",
            "model_digest": f"model{number}",
            "ingestion": "",
            "data_before": f"data{number - 1}",
            "data_after": f"data{number}",
            "audit": AUDIT.to_json(),
            "promotes_itself": guarantee.kind is not GuaranteeKind.EMPIRICAL,
        }
        draft = Version(number, Status.CHALLENGER, method=method, guarantee=guarantee, **defaults | facts)
        self.workspace.model_folder(draft.token).mkdir(parents=True)
        return register.fn(self.run, draft, dict.fromkeys(served, 2))

    def purge(self, files=None):
        after = f"data{len(self.ledger.versions())}"
        detail = {"files_deleted": files or {"DVC cache": 3}, "data_after": after, "not_reached": []}
        filed = [request for request in self.ledger.requests(RequestState.OPEN) if not request.is_committed]
        self.ledger.move(filed, Transition.COMMIT_WITHOUT_MODEL, records={request.id: 2 for request in filed})
        self.ledger.move(self.ledger.requests(RequestState.OPEN), Transition.PURGE, detail)

    def move(self, request_id, transition):
        self.ledger.move([self.ledger.request(request_id)], transition)
        return request_id

    def reconcile(self):
        reconcile.fn(self.run)

    def erase(self, method="retrain", guarantee=EXACT, **facts):
        version = self.register(method, guarantee, **facts)
        self.purge()
        self.reconcile()
        return version

    def promote(self, version, reason=None):
        decisions.promote(self.ledger, version.number, reason, "a reviewer")
        self.reconcile()

    def reject(self, version):
        decisions.reject(self.ledger, version.number, None, "a reviewer")

    def receipt(self, request_id):
        return receipt_of(self.ledger, request_id)
