"""Post JSON to the address in RESCIND_WEBHOOK_URL. Such an address is often a secret, so it is no parameter."""

import os
from collections.abc import Mapping
from typing import Any

import httpx

from ..domain.errors import InputError, RunFailed

VARIABLE = "RESCIND_WEBHOOK_URL"


def webhook_url() -> str | None:
    url = os.environ.get(VARIABLE, "").strip()
    if url and not url.startswith(("https://", "http://")):
        raise InputError(f"{VARIABLE} must start with https:// or http://.")
    return url or None


def post(url: str, body: Mapping[str, Any]) -> None:
    try:
        # Only the status counts, so a reply of any size is left unread.
        with httpx.stream("POST", url, json=body, timeout=10) as response:
            pass
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunFailed(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not response.is_success:
        raise RunFailed(f"The webhook answered with status {response.status_code}.")
