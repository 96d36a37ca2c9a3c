"""Which images a deployed server's release gate uses."""

import numpy as np
import pytest
from PIL import Image

from defend_common.errors import InputError
from road_task.data.load import load_labelled
from server.deployed_job import gate_images
from server.deployment import ServerSettings


@pytest.fixture
def choose(tmp_path):
    """The gate's images, for test images of these shades. Validation has the shades 1 to 4."""

    def write(split, shades):
        for name, values in shades.items():
            (tmp_path / split / name).mkdir(parents=True)
            for value in values:
                image = Image.fromarray(np.full((40, 40, 3), value, np.uint8))
                image.save(tmp_path / split / name / f"{value}.png")
        return tmp_path / split if shades else None

    def choose(**shades):
        own, test = write("own", {"dry": [1, 2], "wet": [3, 4]}), write("others", shades)
        settings = ServerSettings(
            credentials="c", out="o", validation=own, test=test, image_size=32
        )
        return gate_images(settings, load_labelled(own, 32, None))

    return choose


def shades_of(samples):
    return samples.read()[:, 0, 0, 0].tolist()


def test_copies_of_validation_images_are_left_out_at_every_size(choose):
    images, split = choose(dry=[1, 10, 11], wet=[4, 12, 13])
    assert (split, sorted(shades_of(images(32)))) == ("test", [10, 11, 12, 13])
    assert images(48).read().shape == (4, 48, 48, 3)
    assert shades_of(images(48)) == shades_of(images(32))


@pytest.mark.parametrize("shades", [{}, {"dry": [1], "wet": [3]}])
def test_without_test_images_of_its_own_it_uses_the_validation_images(choose, shades):
    images, split = choose(**shades)
    assert (split, sorted(shades_of(images(32)))) == ("validation", [1, 2, 3, 4])


def test_a_class_without_test_images_is_refused(choose):
    with pytest.raises(InputError, match="no images of its own of wet"):
        choose(dry=[10], wet=[3])
