"""The metrics that clients report about themselves. They are shown, and decide nothing."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from flwr.app import Message, MetricRecord, RecordDict

from defend_strategy.channel import WEIGHT

AggregateMetrics = Callable[[list[RecordDict], str], MetricRecord | None]
"""As `FedAvg` takes it: from the replies' contents and the key of their weight."""
log = logging.getLogger("flwr")


def aggregate_metrics(
    replies: Iterable[Message], weight_key: str, custom: AggregateMetrics | None
) -> MetricRecord | None:
    """The user's aggregate of the replies' metrics, or else their mean."""
    contents = [reply.content for reply in replies if reply.has_content()]
    if custom and contents:
        try:
            return custom(contents, weight_key)
        except Exception as error:  # one client's odd metrics must not end the run
            log.warning("Aggregating the metrics failed, so this is their mean: %r", error)
    return mean_metrics(contents, weight_key) or None


def mean_metrics(contents: Iterable[RecordDict], weight_key: str = WEIGHT) -> MetricRecord:
    """Each metric's weighted mean, as in Flower. Odd values are left out."""
    seen: dict[tuple[str, tuple[int, ...]], list[tuple[np.ndarray, float]]] = defaultdict(list)
    for content in contents:
        for record in content.metric_records.values():
            weight = record.get(weight_key, 1)
            if isinstance(weight, list) or not 0 < weight < 2**53:
                continue
            for name, array in _finite(record):
                if name != weight_key:
                    seen[name, array.shape].append((array, weight))
    means = MetricRecord()
    # Where senders disagree on a metric's length, the most common length is written last.
    for (name, _), reports in sorted(seen.items(), key=lambda item: len(item[1])):
        values, weights = zip(*reports, strict=True)
        means[name] = np.average(values, axis=0, weights=weights).tolist()
    return means


def uniform_metrics(contents: Sequence[RecordDict], count: int) -> list[MetricRecord]:
    """`count` records with the same keys, which Flower's strategies insist on.

    They hold the metrics that most of `contents` have. The median fills each gap, and the records
    past the end of `contents`.
    """
    seen: dict[tuple[str, tuple[int, ...]], dict[int, np.ndarray]] = defaultdict(dict)
    for at, content in enumerate(contents):
        for record in content.metric_records.values():
            for name, array in _finite(record):
                seen[name, array.shape][at] = array
    records = [MetricRecord() for _ in range(count)]
    for (name, _), reports in seen.items():
        if 2 * len(reports) >= len(contents):
            median = np.median(list(reports.values()), axis=0)
            for at, record in enumerate(records):
                record[name] = reports.get(at, median).tolist()
    return records


def _finite(record: MetricRecord) -> Iterator[tuple[str, np.ndarray]]:
    arrays = ((name, np.asarray(value, np.float64)) for name, value in record.items())
    return ((name, array) for name, array in arrays if np.isfinite(array).all())
