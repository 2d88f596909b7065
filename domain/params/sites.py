"""How a coordinator reaches its sites, and what a site lets it ask."""

from dataclasses import dataclass
from typing import Literal

from .setting import Section, setting


@dataclass(frozen=True)
class SitesParams(Section):
    transport: Literal["ray", "flare", "local"] = setting(
        "ray", "ray within one organisation, flare between organisations, or local for sites in this process."
    )
    flare_admin: str | None = setting(None, "flare: the folder of the admin's startup kit.")
    timeout_seconds: float = setting(600.0, "How long a site may take to answer one message.", gt=0)
    max_reply_megabytes: float = setting(1024.0, "A larger reply fails the run.", gt=0)

    def __post_init__(self) -> None:
        if self.transport == "flare" and not self.flare_admin:
            raise ValueError("transport=flare needs flare_admin, the folder of the admin's startup kit")


@dataclass(frozen=True)
class SitePolicy(Section):
    refuse: tuple[Literal["statistics", "sums", "updates", "scores"], ...] = setting(
        (), "The kinds of operation that this site will not run: statistics, sums, updates or scores."
    )
    min_subjects: int = setting(5, "A category's name leaves only if so many of this site's subjects share it.", ge=1)
    trusted: tuple[str, ...] = setting((), "The pretrained models, checkpoints and factories that a message may name.")
