"""A running `mlflow models serve`."""

import json

import httpx

from ..domain.errors import RunFailed

_QUESTION = {"dataframe_records": [{"about": True}], "params": {"about": True}}
_LONGEST_REPLY = 4096


def served_digest(address: str) -> tuple[int, str]:
    """The number and digest of the version that it has loaded."""
    url = f"{address.rstrip('/').removesuffix('/invocations')}/invocations"
    try:
        with httpx.stream("POST", url, json=_QUESTION, timeout=5) as response:
            reply = next(response.raise_for_status().iter_bytes(_LONGEST_REPLY), b"")
        (about,) = json.loads(reply)["predictions"]
        return int(about["version"]), str(about["digest"])
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise RunFailed(type(error).__name__) from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        raise RunFailed("a model that the first release registered cannot") from None
