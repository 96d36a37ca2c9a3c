"""Averaging the metrics that clients report about themselves."""

from collections import defaultdict
from collections.abc import Iterable

import numpy as np
from flwr.app import Message, MetricRecord

WEIGHT = "num-examples"


def mean_metrics(replies: Iterable[Message]) -> MetricRecord:
    """Each metric's mean, weighted by `num-examples` as in Flower. Odd values are left out."""
    seen: dict[tuple[str, tuple[int, ...]], list[tuple[np.ndarray, float]]] = defaultdict(list)
    for reply in replies:
        for record in reply.content.metric_records.values() if reply.has_content() else ():
            weight = record.get(WEIGHT, 1)
            if isinstance(weight, list) or not 0 < weight < 2**53:
                continue
            for name, value in record.items():
                array = np.asarray(value, np.float64)
                if name != WEIGHT and np.isfinite(array).all():
                    seen[name, array.shape].append((array, weight))
    means = MetricRecord()
    # Where senders disagree on a metric's length, the most common length is written last.
    for (name, _), reports in sorted(seen.items(), key=lambda item: len(item[1])):
        values, weights = zip(*reports, strict=True)
        means[name] = np.average(values, axis=0, weights=weights).tolist()
    return means
