"""What commit 567f430 wrote still opens. Its code is taken from git, and run to write the files."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from defend_cli.main import main
from road_task.weights import weights_sha256
from server.releases import Releases
from server.store import RunFolder

COMMIT = "567f430"
TRAINING = "--model tiny_cnn --train head --learning-rate 1 --flip wet:dry --alpha 100"
SIMULATION = f"{TRAINING} --clients 8 --per-round 8 --malicious 0.25 --rounds 12".split()
TESTBED = f"{TRAINING} --clients 2 --malicious 0 --rounds 1".split()
STOP_AFTER_ROUND_10 = """
import sys
from defend_cli.main import main
from server.progress import Progress

Progress.report = lambda self, record, excluded: record["round"] == 10 and sys.exit()
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    """Runs Python with the code of that commit."""
    code, root = tmp_path_factory.mktemp("old"), Path(__file__).parents[2]
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=root).returncode:
        pytest.skip(f"this checkout lacks the history back to commit {COMMIT}")
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=root)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(code, filter="data")
    env = os.environ | {"PYTHONPATH": str(code), "DEFEND_CACHE": str(code / "cache")}
    return lambda *words: subprocess.run(
        [sys.executable, *map(str, words)], cwd=code, env=env, check=True
    )


def defend(*words):
    return main(list(map(str, words)))


def test_an_unfinished_run_resumes_with_its_ratings_blacklist_and_meaning(old, images, tmp_path):
    out = tmp_path / "run"
    old("-c", STOP_AFTER_ROUND_10, "simulate", "--out", out, "--data", images, *SIMULATION)
    before = RunFolder(out)
    assert (before.finished_rounds(), before.summary()) == (10, None)
    assert before.blacklist() == before.truth()["malicious"].keys()
    blacklist, ratings = before.blacklist(), before.record(10).verdicts
    assert defend("export", out, "--to", tmp_path / "early.safetensors") == 0
    assert defend("simulate", "--out", out, "--resume", "--calibrate") == 2
    assert defend("simulate", "--out", out, "--resume", "--partition", "regions") == 2

    assert defend("simulate", "--out", out, "--resume", "--rounds", 11) == 0
    assert defend("simulate", "--out", out, "--resume", "--rounds", 12) == 0
    after = RunFolder(out)
    assert after.blacklist() == blacklist
    assert after.record(11).verdicts.keys() == ratings.keys() - blacklist
    assert all(v.rating >= ratings[c].rating > 0.9 for c, v in after.record(11).verdicts.items())
    assert (
        after.settings.items()
        >= (before.run["settings"] | {"precision": "float32", "recipe": "paper"}).items()
    )
    assert after.summary()["model_sha256"] == weights_sha256(after.checkpoint().model)


def test_a_fleets_run_pki_credentials_and_model_go_on(old, new_fleet, capsys):
    with new_fleet() as fleet:
        out, image = fleet.out, fleet.images / "dry" / "0.png"
        old("-m", "defend_cli", "testbed", "--out", out, "--data", fleet.images, *TESTBED)
        car = next((out / "vehicles").iterdir())
        log, key = (out / "audit.jsonl").read_bytes(), (car / "credential.pem").read_bytes()
        released = (out / "release.safetensors").read_bytes()

        for command in "audit", "status", "report":
            assert defend(command, out) == 0
        assert defend("explain", out, min(RunFolder(out).record(1).verdicts)) == 0
        assert defend("predict", car / "model.safetensors", image) == 0
        assert "dry" in capsys.readouterr().out.splitlines()[-1].removeprefix(str(image))
        (out / "release.safetensors").write_bytes(
            released[: len(released) // 2] + b"?" + released[len(released) // 2 + 1 :]
        )
        assert defend("audit", out) == 1
        (out / "release.safetensors").write_bytes(released)

        resumed = fleet.defend("testbed", "--out", out, "--resume", "--rounds", 2)
        assert resumed.status() == 0
        assert "Audit passed" in resumed.output
        assert (out / "audit.jsonl").read_bytes().startswith(log)
        assert (car / "credential.pem").read_bytes() == key
        folder = RunFolder(out)
        assert folder.record(2).verdicts.keys() == folder.record(1).verdicts.keys()
        assert (folder.gate().ship, folder.gate().baseline) == (True, "the last release (run)")
        releases = Releases(out / "server" / "releases")
        models = [releases.checked_path(entry).read_bytes() for entry in releases.history()]
        assert models == [released, (car / "model.safetensors").read_bytes()]
        assert (car / "previous.safetensors").read_bytes() == released
