"""What `rescind serve` does, and when."""

from dataclasses import dataclass
from datetime import datetime

from .setting import Section, setting

_DEFAULT = ("0 2 * * *", "UTC")


@dataclass(frozen=True)
class ScheduleParams(Section):
    cron: str = setting(_DEFAULT[0], "When the open requests are erased: minute, hour, day, month, weekday.")
    timezone: str = setting(_DEFAULT[1], "Of cron, such as Europe/Berlin.")
    immediately: bool = setting(False, "true: erase as requests arrive, and not only at those times.")
    due_within_days: int = setting(3, "A request this near its due date is erased at once, and announced.", ge=0)
    poll_seconds: float = setting(30.0, "How often the inbox and the due dates are looked at.", ge=1)

    def next_run(self, after: datetime) -> datetime:
        from zoneinfo import ZoneInfo

        from cronsim import CronSim

        return next(CronSim(self.cron, after.astimezone(ZoneInfo(self.timezone))))

    def __post_init__(self) -> None:
        # The default needs no check, and so `algorithms/` runs without cronsim.
        if (self.cron, self.timezone) == _DEFAULT:
            return
        from zoneinfo import available_timezones

        from cronsim import CronSimError

        if self.timezone != "UTC" and self.timezone not in available_timezones():
            raise ValueError(f"the timezone {self.timezone!r} is unknown. Give a name such as Europe/Berlin")
        try:
            if len(self.cron.split()) != 5:
                raise CronSimError("it needs five fields")
            self.next_run(datetime.now())
        except (CronSimError, StopIteration) as error:
            why = str(error) or "it never comes round"
            raise ValueError(f"cron is {self.cron!r}: {why}. For 02:00 each night, write 0 2 * * *") from None
