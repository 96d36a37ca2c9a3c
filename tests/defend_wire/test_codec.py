import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from defend_wire.codec import decode, encode


def pair(shape, seed=0):
    rng = np.random.default_rng(seed)
    model = {"w": rng.normal(size=shape).astype("f"), "b": np.ones(3, "f"), "n": np.array(1)}
    change = rng.normal(scale=0.1, size=shape).astype("f")
    return model, {"w": model["w"] + change, "b": np.float32([0, 1e-9, 7]), "n": np.array(4)}


@given(st.tuples(st.integers(1, 40), st.integers(1, 40)), st.integers(0, 999))
def test_the_error_is_at_most_half_a_step_and_vectors_are_exact(shape, seed):
    model, update = pair(shape, seed)
    for codec, levels in ("int8", 127), ("int4", 7), ("float32", np.inf):
        decoded = decode(encode(update, model, codec), model, codec)
        step = np.abs(update["w"] - model["w"]).max() / levels
        assert np.abs(decoded["w"] - update["w"]).max() <= step / 2 + 1e-6
        assert (decoded["b"].tolist(), decoded["n"]) == (update["b"].tolist(), 4)


@pytest.mark.parametrize(("codec", "ratio"), [("int8", 3.9), ("int4", 7.5), ("compact", 14)])
def test_size(codec, ratio):
    model, update = pair((512, 512))
    assert update["w"].nbytes / len(encode(update, model, codec)) > ratio


def test_a_compact_change_keeps_its_direction_and_length():
    model, update = pair((64, 512))
    decoded = decode(encode(update, model, "compact"), model, "compact")
    change, found = ((weights["w"] - model["w"]).ravel() for weights in (update, decoded))
    assert found @ change / (change @ change) == pytest.approx(1, abs=0.01)
    assert np.abs(found - change).max() <= 0.051  # half of the root mean square
    assert (decoded["b"].tolist(), decoded["n"]) == (update["b"].tolist(), 4)


def test_a_compact_output_layer_is_exact():
    model, update = ({"head.weight": weights["w"]} for weights in pair((8, 512)))
    decoded = decode(encode(update, model, "compact"), model, "compact")
    assert (decoded["head.weight"] == update["head.weight"]).all()


@pytest.mark.parametrize("codec", ["int8", "compact"])
def test_no_change_stays_no_change(codec):
    model, _ = pair((4, 300))
    assert (decode(encode(model, model, codec), model, codec)["w"] == model["w"]).all()


@pytest.mark.parametrize("codec", ["int8", "compact"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_diverged_update_does_not_become_finite(value, codec):
    model, update = pair((4, 400))
    update["w"][0, 0] = value
    assert not np.isfinite(decode(encode(update, model, codec), model, codec)["w"]).all()


@pytest.mark.parametrize(
    ("sent", "asked"), [("int4", "int8"), ("float32", "int8"), ("int8", "compact")]
)
def test_another_codec_than_was_asked_for_is_refused(sent, asked):
    model, update = pair((4, 400))
    with pytest.raises(ValueError, match=f"not an? {asked} change"):
        decode(encode(update, model, sent), model, asked)


def test_a_compact_change_of_another_model_is_refused():
    model, update = pair((4, 400))
    with pytest.raises(ValueError, match="do not unpack to 2000 bytes"):
        decode(encode(update, model, "compact"), pair((4, 500))[0], "compact")
