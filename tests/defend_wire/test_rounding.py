"""The way of the global model to a vehicle, and of files."""

import json
import tracemalloc

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load, save

from client.held import HeldModel
from defend_wire import codec, entropy
from defend_wire.entropy import Undecodable
from defend_wire.records import Instruction
from defend_wire.rounding import RoundedModel, shipped
from road_task.learner import weights_sha256
from server import broadcast
from server.broadcast import Broadcast


def model(seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"a": (33, 7, 3, 3), "b": (64, 512), "head.weight": (4, 512), "bias": (2000,)}
    return {n: rng.normal(size=s).astype("f") for n, s in shapes.items()} | {"count": np.array(3)}


def sent(weights):
    return RoundedModel.of(weights, "compact")


def turn(server, held, weights):
    """One vehicle's turn. Returns the bytes that it got."""
    sha256, [(base, record)] = server.send(weights, ["car"])
    instruction = Instruction(1, 0, "compact", [], {}, sha256, base)
    for _delivery in range(2):
        received = held.receive(instruction, record["blob"].data)
        assert weights_sha256(received) == weights_sha256(sent(weights).weights())
    server.confirm("car", sha256)
    return len(record["blob"].data)


@given(st.binary(max_size=300))
def test_compression_is_lossless(content):
    steps = np.frombuffer(content, np.int8)
    assert entropy.unpack_steps(entropy.pack_steps(steps), len(steps)).tobytes() == content
    wide = steps[: len(steps) // 2 * 2].view(np.int16)
    assert (entropy.unpack_wide_steps(entropy.pack_wide_steps(wide), len(wide)) == wide).all()
    assert entropy.unpack_file(entropy.pack_file(content), len(content)) == content


@settings(max_examples=30)
@given(st.sampled_from([0, 1e-30, 1e-3, 1, 1e3, 1e30]), st.sampled_from([0, 1e-40, 1, 1e37]))
def test_every_base_gives_the_same_model(change, scale):
    old = {n: np.float32(scale) * a for n, a in model().items()}
    new = sent({n: old[n] + np.float32(change) * a for n, a in model(2).items()})
    for base in None, sent(old):
        decoded = RoundedModel.decode(new.encode(base), base).weights()
        assert weights_sha256(decoded) == weights_sha256(new.weights())
        assert np.isfinite(decoded["b"]).all()


def test_rounding_is_slight_and_spares_the_output_layer_and_small_arrays():
    exact = model()
    for rounded, error in (sent(exact).weights(), 0.07), (shipped(exact, "compact"), 0.02):
        assert 0 < (rounded["b"] - exact["b"]).std() < error
        assert all((rounded[n] == exact[n]).all() for n in ("head.weight", "bias", "count"))
    assert weights_sha256(shipped(exact, "int8")) == weights_sha256(exact)


def test_a_shipped_model_compresses_to_a_third():
    content = save({"b": shipped(model(), "compact")["b"]})
    assert len(entropy.pack_file(content)) < len(content) / 2.9


def test_changes_far_below_a_step_add_up():
    exact = start = model()
    for _ in range(100):
        received = sent(exact).weights()
        data = codec.encode(
            received | {"b": received["b"] + np.float32(0.002)}, received, "compact"
        )
        exact = codec.decode(data, exact, "compact")
    assert (sent(exact).weights()["b"] - start["b"]).mean() == pytest.approx(0.2, abs=0.002)


def test_a_vehicle_gets_a_change_also_after_its_restart(tmp_path):
    server, weights = Broadcast("compact"), {"b": model()["b"]}
    whole = turn(server, HeldModel(tmp_path / "held"), weights)
    assert whole < weights["b"].nbytes / 4.5
    for seed in range(1, 4):
        server.send(weights := {"b": weights["b"] + 0.005 * model(seed)["b"]}, ["other"])
        assert turn(server, HeldModel(tmp_path / "held"), weights) < whole / 5


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-1] + b"?"])
def test_a_vehicle_that_lost_its_model_misses_one_turn(tmp_path, damage):
    server, held = Broadcast("compact"), HeldModel(path := tmp_path / "held")
    turn(server, held, model())
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(Undecodable, match="lost the model"):
        turn(server, held, model(1))
    turn(server, held, model(2))


def test_a_vehicle_whose_model_the_server_has_forgotten_gets_a_whole_one(tmp_path, monkeypatch):
    monkeypatch.setattr(broadcast, "HISTORY_BYTES", 1)
    server, held = Broadcast("compact"), HeldModel(tmp_path / "held")
    turn(server, held, model())
    server.send(model(1), ["other"])
    assert server.send(model(2), ["car"])[1][0][0] == ""


def test_a_model_with_another_hash_is_refused():
    instruction = Instruction(1, 0, "compact", [], {}, weights_sha256(model()))
    with pytest.raises(Undecodable, match="hash that the server gave"):
        HeldModel(None).receive(instruction, sent(model(1)).encode())


@pytest.mark.parametrize(
    "shapes", [{"a": [2**20, 2**20]}, {"a": [-1, -1]}, {"a": []}, {"a": [1.5, 2]}, {}, 7, {"a": 1}]
)
def test_impossible_shapes_are_refused(shapes):
    arrays = load(sent(model()).encode())
    arrays["/shapes"] = np.frombuffer(json.dumps(shapes).encode(), np.uint8)
    with pytest.raises(Undecodable):
        RoundedModel.decode(save(arrays))


@pytest.mark.parametrize("window_log", [17, 26])
def test_bytes_that_unpack_to_too_much_are_refused_before_they_take_memory(window_log):
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=window_log)
    bomb = zstandard.ZstdCompressor(compression_params=parameters).compress(bytes(2**26))
    tracemalloc.start()
    try:
        with pytest.raises(Undecodable):
            entropy.unpack_steps(bomb, 1000)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()
