"""The window and the zone that a command's flags ask for."""

import re
from datetime import date
from zoneinfo import ZoneInfo

from goodflops.model import calendar
from goodflops.spec import units
from goodflops.spec.cluster import UTC, Cluster
from goodflops.spec.errors import GoodflopsError
from goodflops.statement.build import WindowRequest
from goodflops.statement.result import Clock

When = str | date | float | None


def site_zones_of(cluster: Cluster) -> list[ZoneInfo]:
    return list(dict.fromkeys(site.timezone for site in cluster.sites.values() if site.timezone))


def zone_of(cluster: Cluster, timezone: str | None) -> tuple[ZoneInfo, bool]:
    """Return the zone of times that carry none, and whether that is more than a guess."""
    zones = [units.parse_zone(timezone)] if timezone else site_zones_of(cluster)
    return next(iter(zones), UTC), len(zones) == 1


def is_seconds(when: When) -> bool:
    return isinstance(when, int | float) or bool(isinstance(when, str) and re.fullmatch(r"\d{1,10}(\.\d+)?", when))


def is_local(when: When) -> bool:
    return when is not None and not is_seconds(when) and units.parse_moment(str(when)).tzinfo is None


def window_of(start: When, end: When, month: str | None, clock: Clock, is_complete: bool) -> WindowRequest:
    if month is None:
        return WindowRequest(moment_s(start, "--from", clock), moment_s(end, "--to", clock), is_complete)
    first_s = moment_s(month, "--month", clock) or 0
    index = calendar.month_index(first_s, clock.zone)
    if first_s != calendar.month_start_s(index, clock.zone):
        raise GoodflopsError("not_a_month", "--month", value=month)
    return WindowRequest(first_s, calendar.month_start_s(index + 1, clock.zone), is_complete)


def moment_s(when: When, flag: str, clock: Clock) -> float | None:
    if when is None:
        return None
    # With dated records, a small number is a date without its dashes, not a moment in 1970.
    if is_seconds(when) and (not clock.is_dated or 1e8 <= float(str(when)) < 7.2e9):
        return float(str(when))
    if not clock.is_dated:
        raise GoodflopsError("window_needs_seconds", flag, value=when)
    try:
        return units.epoch_s(units.parse_moment(str(when)), clock.zone)
    except GoodflopsError as error:
        raise error.at(flag) from None
