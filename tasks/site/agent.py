"""Answers a coordinator's messages from one site's folder. It runs only named work from the installed code."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from importlib import import_module
from pkgutil import walk_packages
from typing import Any

from ...algorithms.core.feature_cache import FeatureCache
from ...algorithms.core.trust import trusting_only
from ...algorithms.federation.codec import Malformed, Message, encode, hints_of
from ...algorithms.federation.operations import OPERATIONS, Operation
from ...algorithms.federation.pool import using_threads
from ...algorithms.federation.site import Site, client_sites
from ...algorithms.unlearning.registry import prepared_methods
from ...backends.site_files import policy_of
from ...backends.site_log import log_answer
from ...backends.sites import Sites
from ...backends.sites.protocol import CALLS, FAILED, REFUSED, REPLY, SETTING, VALUE, VERDICTS, Setting, types_of
from ...backends.warm import identity_of
from ...backends.workspace import Workspace
from ...domain.errors import NotAtSites, RescindError, RunFailed
from ...domain.params import Params
from ...domain.params.sites import SitePolicy
from ...domain.sites import Role
from ..context import Run
from ..training import from_champion  # noqa: F401 (it names an operation)
from .custodian import SiteCustodian

_SECONDS_FOR_THE_LOCK, _MOST_THREADS = 60, 64


class DataChanged(RunFailed):
    """The site's data is not what the coordinator was told at the start of its run."""


class Agent:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._opened: tuple[object, str, Site] | None = None

    def answer(self, data: bytes) -> bytes:
        workspace = Workspace.open(self._folder)
        workspace.require(Role.SITE)
        _load_operations()
        asked, kind, reason = "unknown", "custody", None
        try:
            message, policy = Message(data), policy_of(workspace)
            if operation := OPERATIONS.get(message.subject):
                asked, kind = operation.name, operation.kind
                with trusting_only(policy.trusted):
                    outcome, reply = REPLY, _reply(operation.work, self._operate(workspace, operation, message, policy))
            elif call := CALLS.get(message.subject):
                asked = message.subject
                outcome, reply = REPLY, _reply(call, self._keep(workspace, call, message))
            else:
                raise NotAtSites("It has no such operation. Install the coordinator's release and plug-ins there.")
        except NotAtSites as refusal:
            outcome, reason = REFUSED, refusal.one_line
            reply = encode(REFUSED, {VALUE: reason}, {VALUE: str})
        except Exception as error:
            outcome, reason = FAILED, _reason(error)
            name = next((name for name, known in VERDICTS.items() if isinstance(error, known)), type(error).__name__)
            reply = encode(FAILED, {VALUE: name}, {VALUE: str})
        # Before the reply leaves, so that nothing does which the log lacks.
        log_answer(
            workspace, asked=asked, kind=kind, received=len(data), sent=len(reply), outcome=outcome, reason=reason
        )
        return reply

    def _operate(self, workspace: Workspace, operation: Operation, message: Message, policy: SitePolicy) -> Any:
        if operation.kind in policy.refuse:
            raise NotAtSites(f"It has switched off {operation.kind.in_words}.")
        values = message.read(types_of(operation.work))
        setting: Setting = values.pop(SETTING)
        site = replace(self._site(workspace, setting.data), scope=setting.scope, min_subjects=policy.min_subjects)
        with using_threads(min(setting.threads, _MOST_THREADS)):
            return operation.work(site, **values)

    def _keep(self, workspace: Workspace, call: Callable[..., Any], message: Message) -> Any:
        if call.__name__ == "erase":
            self._opened = None
        values = message.read(types_of(call))
        with workspace.locked(_SECONDS_FOR_THE_LOCK), Run.open(self._folder) as run:
            return getattr(SiteCustodian(run), call.__name__)(**values)

    def _site(self, workspace: Workspace, expected: str) -> Site:
        files = [identity_of(path) for path in sorted(workspace.shards.iterdir())]
        if self._opened is None or self._opened[0] != files:
            sites = Sites.open(workspace)
            self._opened = files, sites.digest, client_sites(sites.shards, FeatureCache(workspace.features))[0]
        if self._opened[1] != expected:
            raise DataChanged("The data changed while the coordinator's run was at work. It can be run again.")
        return self._opened[2]


def _reply(work: Callable[..., Any], value: Any) -> bytes:
    return encode(REPLY, {VALUE: value}, {VALUE: hints_of(work)["return"]})


def _reason(error: Exception) -> str:
    """The log is never purged, and only Rescind's own messages are known to hold no record."""
    if isinstance(error, RescindError | Malformed):
        return " ".join(str(error).split())
    last = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {last.filename}, line {last.lineno}"


@cache
def _load_operations() -> None:
    algorithms = import_module("rescind.algorithms")
    for module in walk_packages(algorithms.__path__, f"{algorithms.__name__}."):
        import_module(module.name)
    prepared_methods(Params())
