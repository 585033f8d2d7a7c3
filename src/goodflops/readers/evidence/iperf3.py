"""iperf3, as JSON or text. What counts is what arrived."""

import re
from collections.abc import Iterator
from typing import Any

from goodflops.readers.evidence.text import NUMBER, Text, agree, first
from goodflops.spec.evidence import Trial

_START = re.compile(r"Connecting to host |Accepted connection from ")
_SUMMARY = re.compile(
    rf"(?m)^\s*\[ *(\w+)\] +[\d.]+-({NUMBER}) +sec +[\d.]+ \w+ +({NUMBER}) ([KMGT]?)(bits|Bytes)/sec"
    r"(.*?)(sender|receiver) *$"
)
_GBITS = {"": 1e-9, "K": 1e-6, "M": 1e-3, "G": 1, "T": 1e3}
_SHORT_S = 5


def _new(line: int) -> Trial:
    return Trial("iperf3", line, ("network.throughput", "network.retransmits"))


def read_json(document: Any, line: int, file: str) -> Iterator[Trial]:
    if (
        not isinstance(document, dict)
        or not isinstance(document.get("start"), dict)
        or not document.keys() & {"end", "error"}
    ):
        return
    trial, start, end = _new(line), document["start"], document.get("end") or {}
    setup, target = start.get("test_start") or {}, (start.get("connecting_to") or {}).get("host")
    sent, received, udp = end.get("sum_sent") or {}, end.get("sum_received") or {}, end.get("sum") or {}
    is_udp = "jitter_ms" in udp or setup.get("protocol") == "UDP"
    trial.versions = {"iperf3": str(start["version"]).removeprefix("iperf ")} if "version" in start else {}
    measured = received if received.get("bytes") or not is_udp else udp
    trial.note(
        protocol="udp" if is_udp else "tcp",
        streams=setup.get("num_streams"),
        target=target,
        seconds=measured.get("seconds"),
    )
    if "bits_per_second" in measured:
        is_senders = measured is udp and udp.get("sender") is not False
        trial.add(
            "network.throughput",
            measured["bits_per_second"] / 1e9 * (1 - is_senders * udp.get("lost_percent", 0) / 100),
        )
        if (
            measured.get("bytes")
            and measured.get("seconds")
            and not agree(measured["bits_per_second"], 8 * measured["bytes"] / measured["seconds"], 0.02)
        ):
            trial.flaw("flaw_contradiction", line=line)
        if measured.get("seconds", _SHORT_S) < _SHORT_S:
            trial.caution("thin_short", time=measured["seconds"])
    for name, part, key in (
        ("retransmits", sent, "retransmits"),
        ("loss", udp, "lost_percent"),
        ("jitter", udp, "jitter_ms"),
    ):
        if key in part:
            trial.add(f"network.{name}", part[key])
    if document.get("error"):
        trial.fail(document["error"])
    elif not trial.figures:
        trial.flaw("flaw_cut_off")
    yield trial


def is_text(text: Text) -> bool:
    return "[ ID] Interval" in text.text or "iperf3: error" in text.text


def read_text(text: Text) -> Iterator[Trial]:
    for part, at in text.parts(_START):
        trial = _new(text.line_at(at))
        # With several streams their sum comes last.
        last = {found[7]: found for found in _SUMMARY.finditer(part)}
        if got := last.get("receiver"):
            line, udp = text.line_at(at + got.start(1)), re.search(rf"({NUMBER}) ms +(\d+)/(\d+)", got[6])
            scale = _GBITS[got[4]] if got[5] == "bits" else 8e-9 * 1024 ** list(_GBITS).index(got[4])
            trial.add("network.throughput", float(got[3]) * scale, line)
            trial.note(
                protocol="udp" if udp else "tcp",
                seconds=float(got[2]),
                target=first(r"Connecting to host ([^\s,]+)", part),
            )
            if udp:
                trial.add("network.jitter", float(udp[1]), line)
                trial.add("network.loss", 100 * float(udp[2]) / max(float(udp[3]), 1), line)
            elif "sender" in last and last["sender"][6].strip().isdecimal():
                trial.add("network.retransmits", float(last["sender"][6]), line)
        if error := first(r"(iperf3: error.*)", part):
            trial.fail(error)
        elif not got:
            trial.flaw("flaw_cut_off")
        yield trial
