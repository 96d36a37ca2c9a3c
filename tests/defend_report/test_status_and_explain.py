import json

import pytest

from defend_wire.fleet_api import RELEASE_HEADER, VERSIONS
from pki.errors import Refused
from server.gateway.versions import Versions

ROUNDS = [
    {"7f01": "accepted", "7f02": "struck", "c\x1b[2J": "excluded", "d": "excluded"},
    {"7f01": "struck", "7f02": "excluded", "d": "accepted"},
]


def test_status_tells_a_live_run_from_a_stopped_one(defend, live_run, tmp_path):
    with live_run(tmp_path, ROUNDS, planned=5):
        status = defend("status", tmp_path, "--json")
        assert "about 2 min" in defend("status", tmp_path)
    assert status.pop("assessment")["level"] == "wait"
    assert status == {
        **{"state": "running", "defense": "defend", "rounds": 2, "planned_rounds": 5},
        **{"last_round_time": 1e9, "seconds_left": 90, "split": "validation"},
        **{"gacc": 28 / 30, "srec": 0.8, "asr": 0.2},
        **{"pairs": [["water", "dry"]], "suspected": [["water", "dry"]], "rollbacks": [2]},
        "last_verdicts": {"struck": 1, "excluded": 1, "accepted": 1},
        **{"excluded": ["7f02", "c\x1b[2J"], "struck": ["7f01"]},
        **{"reinstated": ["d"], "revoked": [], "retired": [], "often_dropped": []},
        **{"pair_asr": [0.2], "versions": {}, "other_protocol": [], "gate": None, "release": None},
    }
    text = defend("status", tmp_path)
    assert text.split()[:2] == ["State", "stopped"] and "\x1b" not in text


def test_status_before_the_first_round_and_after_the_last(defend, write_run, tmp_path):
    assert "No round has finished yet." in defend("status", write_run(tmp_path / "new", []))
    truth = json.dumps({"pairs": [[2, 0]], "malicious": {"7f02": 9, "d": 3, "e": 0}})
    status = defend("status", write_run(tmp_path / "done", ROUNDS, truth=truth), "--json")
    keys = ("state", "split", "attackers", "attackers_excluded", "honest_excluded")
    assert [status[key] for key in keys] == ["finished", "test", 2, 1, 1]


def test_explain_gives_each_verdict(defend, write_run, tmp_path):
    write_run(tmp_path, ROUNDS)
    facts = defend("explain", tmp_path, "7f02", "--json")
    assert (facts["standing"], facts["rating"], facts["role"]) == ("excluded", 0, None)
    assert [turn["status"] for turn in facts["turns"]] == ["struck", "excluded"]
    assert facts["turns"][0]["evidence"] == {"x": 1, "y": 1, "pull": 1.25, "odds": None}
    text = defend("explain", tmp_path, "c")
    assert "Vehicle c\\x1b[2J\nExcluded in round 1: excluded over dry." in text
    assert "[pull 1.25, odds inf]" in text
    assert defend("explain", tmp_path, "d", "--json")["standing"] == "reinstated"


def test_explain_does_not_guess_the_vehicle(defend, write_run, tmp_path):
    write_run(tmp_path, ROUNDS)
    assert "could be any of '7f01' and '7f02'" in defend("explain", tmp_path, "7f", status=2)
    assert "did you mean '7f02'?" in defend("explain", tmp_path, "7fo2", status=2)


def test_a_wrong_or_damaged_folder_is_explained(defend, write_run, tmp_path):
    assert "holds no run" in defend("report", tmp_path, status=2)
    assert "not a run folder" in defend("status", tmp_path, status=2)
    write_run(tmp_path, ROUNDS)
    assert "must end in .html" in defend(
        "report", tmp_path, "--to", tmp_path / "run.json", status=2
    )
    (tmp_path / "rounds/000002.json").write_text('{"round"')
    assert "000002.json is damaged" in defend("report", tmp_path, status=2)


def test_status_names_a_vehicle_that_is_dropped_round_after_round(defend, write_run, tmp_path):
    verdicts = {
        "always": ["dropped"] * 12,
        "lately": ["accepted"] * 7 + ["dropped", "invalid", "struck", "dropped", "dropped"],
        "mostly": ["dropped", "dropped", "accepted"] * 4,
        "at times": ["accepted"] * 8 + ["dropped"] * 4,
        "offline": ["missing"] * 12,
    }
    rounds = [
        dict(zip(verdicts, each, strict=True)) for each in zip(*verdicts.values(), strict=True)
    ]
    write_run(tmp_path, rounds)
    assert defend("status", tmp_path, "--json")["often_dropped"] == ["always", "mostly", "lately"]
    assert "always (12 of 12 updates)" in defend("status", tmp_path)


def test_the_pkis_decisions_after_the_last_round_count(defend, write_run, tmp_path):
    events = [
        {"kind": "reinstatement", "tag": "7f02"},
        {"kind": "revocation", "tag": "7f01", "retired": True},
        {"kind": "revocation", "tag": "d"},
    ]
    status = defend("status", write_run(tmp_path, ROUNDS, campaign="c1", events=events), "--json")
    standings = [status[key] for key in ("excluded", "reinstated", "retired", "revoked")]
    assert standings == [["c\x1b[2J"], ["7f02"], ["7f01"], ["d"]]
    assert "Reinstated after round 2." in defend("explain", tmp_path, "7f02")
    assert "pki list PKI_FOLDER --campaign c1" in defend("status", tmp_path)


def test_status_shows_the_fleets_versions_as_the_gateway_noted_them(defend, write_run, tmp_path):
    versions = Versions(write_run(tmp_path, ROUNDS))
    for tag in "ab":
        versions.check(tag, VERSIONS)
    with pytest.raises(Refused):
        versions.check("old", {})
    versions.save()
    status = defend("status", tmp_path, "--json")
    assert status["versions"] == {VERSIONS[RELEASE_HEADER]: 2, "protocol 1": 1}
    assert status["other_protocol"] == ["old"]
    assert "1 vehicle on protocol 1" in defend("status", tmp_path)


def test_updates_of_a_rolled_back_round_did_not_get_in(defend, write_run, tmp_path):
    truth = json.dumps({"pairs": [[2, 0]], "malicious": {"a": 9}})
    write_run(tmp_path, [{"a": "accepted"}] * 3, truth=truth)
    assert "sent 3 updates, of which 2 got in" in " ".join(defend("status", tmp_path).split())
    assert "accepted, rolled back" in defend("explain", tmp_path, "a")
