"""Saying at once that a run would take hours."""

import logging
import time

import numpy as np

from road_task.learner import cores
from server.progress import duration
from testbed.scenario import Scenario

log = logging.getLogger("defend")
_SLOW = 3600


def warn_if_slow(scenario: Scenario, workers: int) -> None:
    """Time a little training, and warn if the whole run would take over an hour."""
    settings, learner = scenario.settings, scenario.learner
    if settings.train == "head":
        return
    size = settings.samples_per_client or len(scenario.train) / settings.clients
    images = size * min(settings.per_round, settings.clients) * settings.rounds
    share = 1 if learner.on_cuda else min(workers, cores(), settings.per_round)
    from road_task.models import Classifier

    # Random weights take as long, and a resumed run may no longer have its file of weights.
    model = Classifier(settings, len(scenario.data.classes)).get_weights()
    # Few images overstate the cost, so only a slow verdict is checked with more of them.
    for count in 2, 8, 32, 128:
        samples = scenario.train.take(np.arange(count) % len(scenario.train))
        started = time.monotonic()
        learner.train(model, samples, seed=0)
        took = time.monotonic() - started
        if (total := took / count * images / share) < _SLOW:
            return
        if took > 1 and count > 2:
            break
    log.warning(
        "This run would take about %s on this hardware. Quicker: --train head, --model tiny_cnn, "
        "a smaller --image-size, or a GPU. It can be stopped, and continued with --resume.",
        duration(total),
    )
