import numpy as np
import pytest

from road_task.learner import logits, make_learner
from road_task.weights import FEATURE_MEAN
from server.validation_set import ValidationSet
from tests.road_task.test_full import settings_of, tinted


@pytest.fixture
def trained():
    """A learner, its validation set, and a model whose features have moved since the start."""
    learner, images = make_learner(settings_of(), 3), tinted(30)
    model = learner.train(learner.initial(0, images), images, seed=0)
    return learner, ValidationSet(learner, images), model


def test_the_centre_follows_the_features(trained):
    learner, validation, model = trained
    mean = learner.features(model, validation.samples).mean(axis=0)
    assert validation.centred(model)[FEATURE_MEAN] == pytest.approx(mean)
    assert model[FEATURE_MEAN] != pytest.approx(mean)


def test_kept_features_serve_only_their_own_backbone(trained):
    learner, validation, model = trained
    model = validation.centred(model)
    for name in model.keys() - {FEATURE_MEAN}:
        other = model | {name: model[name] + 1}
        assert np.array_equal(validation.logits(other), logits(learner, other, validation.samples))


def test_each_view_shows_the_images_otherwise(trained):
    _, validation, model = trained
    seen = [view(model) for view in (validation.logits, *validation.views())]
    assert len({each.tobytes() for each in seen}) == 5
