"""The server's validation images, as the defence and the training recipe use them."""

from collections.abc import Callable
from functools import partial

import numpy as np

from road_task.data.samples import Samples
from road_task.data.views import views
from road_task.learner import Learner, logits, output
from road_task.weights import FEATURE_MEAN, HEAD, Weights


class ValidationSet:
    """Keeps the global model's features, which a round asks for several times."""

    def __init__(self, learner: Learner, images: Samples) -> None:
        self._learner, self._images = learner, images
        self.samples = learner.prepare(images)
        self._known: tuple[Weights, np.ndarray] | None = None

    def features(self, model: Weights) -> np.ndarray:
        if (known := self._known) and all(model.get(n) is a for n, a in known[0].items()):
            return known[1]
        return self._learner.features(model, self.samples)

    def logits(self, model: Weights) -> np.ndarray:
        return output(model, self.features(model))

    def views(self) -> list[Callable[[Weights], np.ndarray]]:
        """`logits` in other light and focus.

        A frozen backbone gets none. There a flipper's push on a threshold can widen a view's gaps.
        """
        if self._learner.backbone:
            return []
        return [partial(logits, self._learner, samples=each) for each in views(self._images)]

    def centred(self, model: Weights) -> Weights:
        """The next global model. If fine-tuning centres its steps, it has its features' mean."""
        if FEATURE_MEAN not in model:
            return model
        features = self.features(model)
        self._known = {n: a for n, a in model.items() if n not in (*HEAD, FEATURE_MEAN)}, features
        mean = features.mean(axis=0)
        return model | {FEATURE_MEAN: mean} if np.isfinite(mean).all() else model
