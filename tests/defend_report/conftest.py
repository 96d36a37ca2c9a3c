import json
from contextlib import contextmanager

import numpy as np
import pytest

from defend_cli.main import main
from defend_common.files import write_json
from defend_strategy.interface import State
from server.checkpoint import Checkpoint
from server.settings import RunSettings
from server.store import open_store


@contextmanager
def _live_run(path, rounds, classes=("dry", "wet", "water"), truth=None, errors=2, **settings):
    """Writes a run whose rounds map vehicles to statuses, and holds it open as a server does.

    The model takes `errors` of the ten images of the last class for the first, unless a `matrix`
    is given. A round with a strike suspects `pairs`. Round 2 is rolled back.
    """
    planned = settings.pop("planned", len(rounds) or 1)
    gate, events, campaign, given = (
        settings.pop(key, None) for key in ("gate", "events", "campaign", "matrix")
    )
    pairs = settings.pop("pairs", [[len(classes) - 1, 0]])
    settings = RunSettings(rounds=planned).model_dump(mode="json") | settings
    matrix = 10 * np.eye(len(classes), dtype=int)
    matrix[-1, [0, -1]] = errors, 10 - errors
    figures = {"confusion": given or matrix.tolist()}
    run = {"settings": settings, "classes": list(classes), "synthetic": False}
    run |= {"plan": {"campaign": campaign}} if campaign else {}
    ratings = (
        {}
        if settings["defense"] in ("fedavg", "median")
        else {"accepted": 0.85, "struck": 0.6, "excluded": 0.0}
    )
    blacklist, model = set(), {"w": np.zeros(1)}
    with open_store(path, run, resume=False) as store:
        for number, statuses in enumerate(rounds, 1):
            reinstated, suspected = sorted(blacklist & statuses.keys()), []
            if {"struck", "excluded"} & set(statuses.values()):
                suspected = pairs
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
                "pairs": suspected,
                "reinstated": reinstated,
                "rolled_back": number == 2,
                "analysis": {
                    "magnitudes": [float(n) for n in range(len(classes))],
                    "attacked": [{"pair": pair, "fence": 2.5} for pair in suspected],
                    "repaired": sorted(blacklist & statuses.keys()),
                },
                **dict.fromkeys(["validation", "test"] if truth else ["validation"], figures),
            }
            store.commit(record, Checkpoint(number, model, State()))
        if truth:
            (path / "truth.json").write_text(truth)
        yield path
        if len(rounds) == planned:
            summary = {"rounds": len(rounds), "excluded": sorted(blacklist), "gate": gate}
            store.finish(model, summary | {"model_sha256": str(figures)})
            if events:
                stamped = [{"round": planned, "time": 2e9} | event for event in events]
                write_json(path / "events.json", {"events": stamped})


@pytest.fixture
def defend(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


@pytest.fixture
def live_run():
    return _live_run


@pytest.fixture
def write_run():
    def write(*args, **options):
        with _live_run(*args, **options) as path:
            return path

    return write
