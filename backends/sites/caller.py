"""Ask sites over a link, and trust nothing in their replies."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ...algorithms.federation.codec import Malformed, Message, encode, hints_of
from ...domain.errors import NotAtSites, RescindError, SiteFailed
from ...domain.params.sites import SitesParams
from .link import Link
from .protocol import FAILED, REFUSED, REPLY, VALUE, VERDICTS, types_of

_LONGEST_REASON = 400


@dataclass(frozen=True)
class Caller:
    link: Link
    settings: SitesParams
    note_silence: Callable[[Sequence[str]], str]
    """Gets the sites that did not answer, and returns what to tell the user."""

    def ask(self, subject: str, work: Callable[..., Any], each: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Every site's reply, of the type that `work` returns, or an error that names a site."""
        types = types_of(work)
        messages = {name: encode(subject, values, types) for name, values in each.items()}
        replies = self.link.exchange(messages, self.settings.timeout_seconds) if messages else {}
        if silent := [name for name, reply in replies.items() if reply is None]:
            raise SiteFailed(self.note_silence(silent))
        return {name: self._read(name, subject, replies[name], hints_of(work)["return"]) for name in each}

    def _read(self, site: str, subject: str, reply: Any, kind: Any) -> Any:
        if (megabytes := (reply if isinstance(reply, int) else len(reply)) / 2**20) > self.settings.max_reply_megabytes:
            raise bad_reply(site, subject, f"it has {megabytes:,.1f} MB, which is over sites.max_reply_megabytes")
        try:
            message = Message(b"" if isinstance(reply, int) else reply)
            value = message.read({VALUE: kind if message.subject == REPLY else str}, finite=True)[VALUE]
        except Malformed as error:
            raise bad_reply(site, subject, str(error)) from None
        except (KeyError, RescindError):
            raise bad_reply(site, subject, "its values are not of the expected types") from None
        if message.subject == REPLY:
            return value
        if message.subject == REFUSED:
            raise NotAtSites(f"The site {site} refuses. {value[:_LONGEST_REASON]}")
        if message.subject != FAILED or not value.isidentifier():
            raise bad_reply(site, subject, "it is no reply")
        raise VERDICTS.get(value, SiteFailed)(
            f"The site {site} stopped in {subject} with {value[:_LONGEST_REASON]}. "
            "Its operator finds the reason with the command `site log`."
        )


def bad_reply(site: str, subject: str, why: str) -> SiteFailed:
    return SiteFailed(
        f"The reply of the site {site} to {subject} cannot be used, because {why}. Nothing of it is kept."
    )
