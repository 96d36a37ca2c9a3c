"""One changed byte in a run's weights is noticed by whatever reads them next."""

import shutil

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from road_task.weights import weights_sha256
from server.checkpoint import to_bytes
from server.store import RunFolder, StoreError

READERS = {
    "model": RunFolder.model,
    "backbone": RunFolder.frozen,
    "checkpoint": RunFolder.checkpoint,
}


@pytest.fixture
def copy(trained, tmp_path):
    return shutil.copytree(trained / "head", tmp_path / "copy")


def damage(path):
    content = bytearray(path.read_bytes())
    content[len(content) * 3 // 4] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("name", READERS)
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=150)
@given(data=st.data())
def test_any_changed_byte_is_noticed(trained, copy, name, data):
    content = bytearray((trained / "head" / f"{name}.safetensors").read_bytes())
    header = 8 + int.from_bytes(content[:8], "little")
    at = data.draw(st.integers(0, header - 1) | st.integers(header, len(content) - 1))
    padding = at < header and not content[at:header].strip()
    # JSON reads a tab or a line break as it reads the spaces that pad the header.
    same = b" \t\n\r" if padding else content[at : at + 1]
    content[at] = data.draw(st.integers(0, 255).filter(lambda value: value not in same))
    (copy / f"{name}.safetensors").write_bytes(content)
    with pytest.raises(StoreError, match=f"{name}.safetensors is damaged"):
        READERS[name](RunFolder(copy))


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("checkpoint", "simulate --out RUN --resume --rounds 9"),
        ("backbone", "simulate --out RUN --resume --rounds 9"),
        ("model", "export RUN --to NEW.safetensors"),
        ("backbone", "export RUN --to NEW.safetensors"),
        ("model", "simulate --out NEW --from RUN"),
        ("backbone", "simulate --out NEW --from RUN"),
    ],
)
def test_commands_refuse_damaged_weights(defend, copy, tmp_path, capsys, name, command):
    damage(copy / f"{name}.safetensors")
    words = [w.replace("RUN", str(copy)).replace("NEW", f"{tmp_path}/new") for w in command.split()]
    assert defend(*words) == 2
    assert f"{name}.safetensors is damaged" in capsys.readouterr().err
    assert RunFolder(copy).finished_rounds() == 8
    assert list(tmp_path.iterdir()) == [copy]


def test_a_backbone_that_is_whole_but_another_is_refused(copy):
    weights = {name: array + 1 for name, array in RunFolder(copy).frozen().items()}
    facts = {"sha256": weights_sha256(weights), "width": "64"}
    (copy / "backbone.safetensors").write_bytes(to_bytes(weights, **facts))
    with pytest.raises(StoreError, match="not the backbone that the run began with"):
        RunFolder(copy).frozen()
