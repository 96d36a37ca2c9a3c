"""What /metrics shows. A label's values come from a fixed list, or are link tags."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from defend_strategy.interface import Status
from pki.errors import Reason
from server.audit_log import Entry

_SECONDS = (0.5, 1, 2, 5, 10, 20, 60, 120, 300, 600, 1200, 3600)
_TAGS_FROM = 3
"""A vehicle has a series from this many drops in a row, so that a large fleet has few."""
_FIGURES = {
    "gacc": "Accuracy of the global model on the validation images.",
    "srec": "Validation recall of the suspected source class; NaN if no pair is suspected.",
    "asr": "Share of that class's validation images taken for the suspected target, or NaN.",
}


class Metrics:
    """The figures of the rounds come from the audit log, and so outlast a restart."""

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"defend_{name}", text, labels, registry=registry)

        def counter(name: str, text: str, **label: list[str]) -> Counter:
            metric = Counter(f"defend_{name}", text, list(label), registry=registry)
            for values in label.values():
                for value in values:
                    metric.labels(value)
            return metric

        def histogram(name: str, text: str) -> Histogram:
            return Histogram(f"defend_{name}", text, buckets=_SECONDS, registry=registry)

        self.round = gauge("round", "The last finished round.")
        self.planned = gauge("rounds_planned", "The rounds of the whole run.")
        self.finished = gauge("finished", "1 once the final model is handed out.")
        self.held = gauge("model_held", "1 while the release gate holds the final model back.")
        self.round_time = gauge("last_round_timestamp_seconds", "When the last round finished.")
        self.round_seconds = histogram("round_duration_seconds", "The length of a round.")
        self.reply_seconds = histogram("reply_duration_seconds", "From a message to its reply.")
        self.figures = {name: gauge(f"validation_{name}", text) for name, text in _FIGURES.items()}
        for figure in self.figures.values():
            figure.set(float("nan"))
        self.verdicts = counter("verdicts", "Verdicts on updates.", status=list(Status))
        self.dropped = gauge(
            "vehicle_dropped_in_a_row", "A vehicle's latest updates that were not used.", "tag"
        )
        self._drops: dict[str, int] = {}
        self.rollbacks = counter("rollbacks", "Rounds whose model failed validation.")
        self.exclusions = counter("exclusions", "Vehicles that the defence blacklisted.")
        self.reinstatements = counter("reinstatements", "Vehicles that an operator let back in.")
        self.online = gauge("vehicles_online", "Vehicles whose node is alive.")
        self.awaited = gauge("replies_awaited", "Vehicles whose reply the round still waits for.")
        self.revoked = gauge("vehicles_revoked", "Revoked or retired vehicles of this campaign.")
        self.pending_reports = gauge("pending_revocations", "Exclusions not yet on the CRL.")
        self.pending_heads = gauge("pending_heads", "Heads of the log not yet lodged with the RA.")
        self.pki_up = gauge("pki_up", "1 if the last exchange with the PKI succeeded.")
        self.crl_expiry = gauge("crl_expiry_timestamp_seconds", "When the CRL goes stale.")
        self.certificate_expiry = gauge(
            "certificate_expiry_timestamp_seconds", "When the server's certificate expires."
        )
        self.calls = counter("calls", "Calls from vehicles, refused or not.")
        reasons: list[str] = [reason for reason in Reason if reason != Reason.FINISHED]
        self.refusals = counter("refusals", "Calls that the gateway refused.", reason=reasons)
        self.bytes = counter("bytes", "Payload from and to vehicles.", direction=["in", "out"])

    def observe(self, entry: Entry) -> None:
        """Count an entry of the audit log."""
        match entry["kind"]:
            case "verdict":
                self.verdicts.labels(status := Status(entry["status"])).inc()
                if status == Status.ACCEPTED:
                    self._forget_drops(entry["tag"])
                elif status not in (Status.MISSING, Status.EMPTY):
                    self._count_drop(entry["tag"])
            case "exclusion":
                self.exclusions.inc()
                self._forget_drops(entry["tag"])
            case "revocation":
                self._forget_drops(entry["tag"])
            case "reinstatement":
                self.reinstatements.inc()
            case "hold" | "release":
                self.held.set(entry["kind"] == "hold")
            case "round":
                self.round.set(entry["round"])
                self.round_time.set(entry["time"])
                self.round_seconds.observe(entry["seconds"])
                self.rollbacks.inc(entry["rolled_back"])
                for name, figure in self.figures.items():
                    figure.set(float("nan") if entry[name] is None else entry[name])

    def _count_drop(self, tag: str) -> None:
        self._drops[tag] = self._drops.get(tag, 0) + 1
        if self._drops[tag] >= _TAGS_FROM:
            self.dropped.labels(tag).set(self._drops[tag])

    def _forget_drops(self, tag: str) -> None:
        if self._drops.pop(tag, 0) >= _TAGS_FROM:
            self.dropped.remove(tag)
