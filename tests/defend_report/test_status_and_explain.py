import json

import pytest

from defend_cli.main import main
from defend_report import comparison
from defend_report.history import History

ROUNDS = [
    {"7f01": "accepted", "7f02": "struck", "c\x1b[2J": "excluded", "d": "excluded"},
    {"7f01": "struck", "7f02": "excluded", "d": "accepted"},
]


@pytest.fixture
def defend(capsys):
    def run(*words, status=0):
        assert main(list(map(str, words))) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in words else printed.out + printed.err

    return run


def test_status_tells_a_live_run_from_a_stopped_one(defend, live_run, tmp_path):
    with live_run(tmp_path, ROUNDS, planned=5):
        status = defend("status", tmp_path, "--json")
        assert "about 2 min" in defend("status", tmp_path)
    assert status == {
        **{"state": "running", "defense": "defend", "rounds": 2, "planned_rounds": 5},
        **{"last_round_time": 1e9, "seconds_left": 90, "split": "validation"},
        **{"gacc": 28 / 30, "srec": 0.8, "asr": 0.2},
        **{"pairs": [["water", "dry"]], "suspected": [["water", "dry"]], "rollbacks": [2]},
        "last_verdicts": {"struck": 1, "excluded": 1, "accepted": 1},
        **{"excluded": ["7f02", "c\x1b[2J"], "struck": ["7f01"]},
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


def test_defences_are_ranked_only_on_attacks_that_all_of_them_faced(write_run, tmp_path):
    truth = json.dumps({"pairs": [[2, 0]], "malicious": {"7f02": 9}})
    runs = [("fedavg", "hard", 9), ("defend", "hard", 4), ("fedavg", "easy", 0)]
    results = []
    for at, (defence, data, errors) in enumerate(runs):
        chosen = {"errors": errors, "defense": defence, "data": data}
        path = write_run(tmp_path / str(at), ROUNDS, truth=truth, **chosen)
        results.append(comparison.Result.of(path.name, History(path)))
    cases = comparison.group(results)
    assert list(map(comparison.describe, cases)) == ["data easy", "data hard"]
    headline, *_ = comparison.conclusions([each for groups in cases.values() for each in groups])
    assert headline == "The attack's success rate is 40.0% with defend, and 90.0% with fedavg."
