"""Ask the servers of registry.endpoints which version they have loaded."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ..backends.ledger import Ledger
from ..domain.errors import RunFailed


def stale_endpoints(ledger: Ledger, addresses: Sequence[str]) -> Iterator[str]:
    """A server keeps a model in memory after its files are deleted."""
    if not addresses:
        return
    from ..backends.model_server import served_digest

    versions = ledger.versions()
    with ThreadPoolExecutor() as threads:
        for address, reply in [(address, threads.submit(served_digest, address)) for address in addresses]:
            try:
                number, digest = reply.result()
            except RunFailed as error:
                yield f"{address} did not say which version it serves ({error}), so it may be a retired one."
                continue
            version = next((one for one in versions if (one.number, one.model_digest) == (number, digest)), None)
            if version is None:
                yield f"{address} serves a model that this workspace did not make. Check registry.endpoints."
            elif not version.status.has_weights:
                yield f"{address} still serves version {number}, which is {version.status}. Load the champion there."
