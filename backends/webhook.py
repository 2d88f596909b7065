"""Post JSON to the address in RESCIND_WEBHOOK_URL. Such an address is often a secret, so it is no parameter."""

import hmac
import json
import os
import time
from collections.abc import Mapping
from typing import Any

import httpx

from ..domain.errors import InputError, RunFailed
from ..domain.receipts.documents import Signer

VARIABLE, SECRET_VARIABLE = "RESCIND_WEBHOOK_URL", "RESCIND_WEBHOOK_SECRET"


def webhook_url() -> str | None:
    url = os.environ.get(VARIABLE, "").strip()
    if url and not url.startswith(("https://", "http://")):
        raise InputError(f"{VARIABLE} must start with https:// or http://.")
    return url or None


def post(url: str, body: Mapping[str, Any], key: Signer | None = None) -> None:
    """What is signed is `rescind-webhook.TIMESTAMP.` and the raw body, which can never pass for a receipt."""
    content, moment = json.dumps(body).encode(), str(int(time.time()))
    message, headers = (
        f"rescind-webhook.{moment}.".encode() + content,
        {"Content-Type": "application/json", "Rescind-Timestamp": moment},
    )
    if key:
        headers |= {"Rescind-Key": key.public.text, "Rescind-Signature": key.sign(message)}
    if secret := os.environ.get(SECRET_VARIABLE):
        headers["Rescind-HMAC"] = hmac.new(os.fsencode(secret), message, "sha256").hexdigest()
    try:
        # Only the status counts, so a reply of any size is left unread.
        with httpx.stream("POST", url, content=content, headers=headers, timeout=10) as response:
            pass
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise RunFailed(f"The webhook could not be reached ({type(error).__name__}).") from None
    if not response.is_success:
        raise RunFailed(f"The webhook answered with status {response.status_code}.")
