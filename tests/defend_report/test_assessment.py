"""The answer to "can I ship this?"."""

import json

import pytest

from defend_report.assessment import assess
from defend_report.history import History

QUIET = [{"a": "accepted", "b": "accepted"}] * 12
CAUGHT = [
    {"a": "accepted", "b": "struck"},
    {"a": "accepted", "b": "excluded"},
    *[{"a": "accepted"}] * 10,
]
ATTACKED = json.dumps({"pairs": [[1, 0]], "malicious": {"b": 5}})
CLEAN = json.dumps({"pairs": [[1, 0]], "malicious": {}})
HEALTHY, POISONED = [[95, 5], [9, 91]], [[99, 1], [46, 54]]
HELD = {"ship": False, "reason": "water fell", "images": "test"}
PASSED = HELD | {"ship": True}


def released(*ways):
    return {"campaign": "c", "events": [{"kind": "release", "how": how} for how in ways]}


@pytest.mark.parametrize(
    ("rounds", "matrix", "options", "level", "headline"),
    [
        (CAUGHT, HEALTHY, {"truth": ATTACKED}, "go", "the attack did not get through"),
        (QUIET, HEALTHY, {"truth": CLEAN}, "go", "Fit to ship: no sign of poisoning"),
        (CAUGHT, POISONED, {"truth": ATTACKED}, "stop", "Do not ship: the model looks poisoned"),
        (CAUGHT, POISONED, {}, "stop", "looks poisoned"),
        (QUIET, HEALTHY, {"defense": "fedavg"}, "check", "no defence looked"),
        (QUIET, HEALTHY, {"defense": "median"}, "check", "no vehicle was checked"),
        (QUIET, POISONED, {"defense": "fedavg"}, "stop", "looks poisoned"),
        (QUIET, POISONED, {"truth": CLEAN}, "check", "confuses classes"),
        (QUIET, HEALTHY, {"truth": ATTACKED}, "check", "attackers still get in"),
        (CAUGHT, [[75, 25], [25, 75]], {"truth": ATTACKED}, "check", "confuses classes"),
        (CAUGHT, [[0, 100], [0, 100]], {"truth": ATTACKED}, "stop", "has not learnt"),
        (CAUGHT, [[100, 0], [100, 0]], {"truth": ATTACKED}, "stop", "looks poisoned"),
        (CAUGHT, HEALTHY, {"planned": 20}, "wait", "12 of 20 rounds"),
        (CAUGHT, HEALTHY, {"gate": HELD, "campaign": "c"}, "stop", "the release gate held"),
        (CAUGHT, HEALTHY, {"gate": PASSED, **released("gate")}, "go", "and shipped"),
        (
            CAUGHT,
            POISONED,
            {"gate": PASSED, **released("gate")},
            "stop",
            "Shipped, but roll it back",
        ),
        (CAUGHT, HEALTHY, {"gate": HELD, **released("hand")}, "check", "against the release gate"),
        (CAUGHT, HEALTHY, {"gate": HELD, **released("hand", "rollback")}, "stop", "rolled back"),
    ],
)
def test_the_answer(write_run, tmp_path, rounds, matrix, options, level, headline):
    answer = assess(
        History(write_run(tmp_path, rounds, ("dry", "water"), matrix=matrix, **options))
    )
    assert answer.level == level and headline in answer.headline


def test_a_suspicion_in_one_round_is_no_attack(write_run, tmp_path):
    rounds = [{"a": "struck"}, *QUIET]
    run = History(write_run(tmp_path, rounds, ("dry", "water"), matrix=HEALTHY))
    assert run.suspicions == {(1, 0): 1} and run.pairs == []
    assert assess(run).headline == "Fit to ship: no sign of poisoning."
