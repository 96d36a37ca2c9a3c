import shutil
from contextlib import contextmanager

import numpy as np
import pytest

from defend_strategy.interface import State
from server.settings import RunSettings
from server.store import Checkpoint, open_store

OFFLINE = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def _live_run(path, rounds, classes=("dry", "wet", "water"), truth=None, errors=2, **settings):
    """Writes a run whose rounds map vehicles to statuses, and holds it open as a server does.

    The model takes `errors` of the ten images of the last class for the first.
    """
    planned = settings.pop("planned", len(rounds) or 1)
    settings = RunSettings(rounds=planned).model_dump(mode="json") | settings
    matrix = 10 * np.eye(len(classes), dtype=int)
    matrix[-1, [0, -1]] = errors, 10 - errors
    figures = {"gacc": matrix.trace() / matrix.sum(), "confusion": matrix.tolist()}
    run = {"settings": settings, "classes": list(classes), "synthetic": False}
    ratings = {"accepted": 0.85, "struck": 0.6, "excluded": 0.0}
    blacklist, model = set(), {"w": np.zeros(1)}
    with open_store(path, run, resume=False) as store:
        for number, statuses in enumerate(rounds, 1):
            blacklist -= statuses.keys()
            blacklist |= {name for name, status in statuses.items() if status == "excluded"}
            record = {
                "round": number,
                "time": 1e9,
                "seconds": 30.0,
                "verdicts": {
                    name: {
                        "status": status,
                        "reason": f"{status} over {classes[0]}",
                        "rating": ratings.get(status),
                        "evidence": {"x": at % 97, "y": at % 7, "pull": 1.25, "odds": np.inf},
                    }
                    for at, (name, status) in enumerate(statuses.items())
                },
                "pairs": [[len(classes) - 1, 0]] if "struck" in statuses.values() else [],
                "rolled_back": number == 2,
                "analysis": {
                    "magnitudes": [float(n) for n in range(len(classes))],
                    "attacked": [
                        {"pair": [len(classes) - 1, 0], "fence": 2.5, "certain": number > 1}
                    ],
                    "repaired": sorted(blacklist & statuses.keys()),
                },
                **dict.fromkeys(["validation", "test"] if truth else ["validation"], figures),
            }
            state = State({"ratings": {"blacklist": sorted(blacklist)}})
            store.commit(record, Checkpoint(number, model, state))
        if truth:
            (path / "truth.json").write_text(truth)
        yield path
        if len(rounds) == planned:
            summary = {"rounds": len(rounds), "excluded": sorted(blacklist), "model_sha256": "0"}
            store.finish(model, summary)


@pytest.fixture
def live_run():
    return _live_run


@pytest.fixture
def write_run():
    def write(*args, **options):
        with _live_run(*args, **options) as path:
            return path

    return write


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not on PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE)
