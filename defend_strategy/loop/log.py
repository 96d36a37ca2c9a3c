"""What the Strategy writes to Flower's log."""

import logging
from collections import Counter

from flwr.app import MetricRecord

from defend_strategy.interface import Decision, Status

log = logging.getLogger("flwr")


def log_decision(number: int, decision: Decision) -> None:
    """A count of the verdicts, the reason for each that is no acceptance, and a rollback."""
    counts = Counter(verdict.status for verdict in decision.verdicts.values())
    log.info("Round %d: %s", number, ", ".join(f"{n} {status}" for status, n in counts.items()))
    for client, verdict in decision.verdicts.items():
        if verdict.status != Status.ACCEPTED:
            routine = verdict.status in (Status.DROPPED, Status.STRUCK, Status.EMPTY)
            level = logging.INFO if routine else logging.WARNING
            log.log(level, "Node %s %s: %s", client, verdict.status, verdict.reason)
    if decision.rolled_back:
        log.warning("Round %d was rolled back: its model failed validation", number)


def keep_metrics(
    results: dict[int, MetricRecord], number: int, title: str, metrics: MetricRecord | None
) -> None:
    """Store and log the metrics of a round, if it has any."""
    if metrics is not None:
        results[number] = metrics
        log.info("Round %d, %s: %s", number, title, metrics)
