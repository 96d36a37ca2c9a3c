"""Exit statuses, and the log of long-running commands."""

import errno
import json
import logging
import re
from importlib.metadata import version

import pytest

from defend_cli.commands import status, sweep
from defend_cli.main import main
from defend_common.errors import InputError, Unavailable
from defend_common.logs import FORMAT_VARIABLE
from server.progress import Progress


@pytest.mark.parametrize(
    ("error", "code", "message", "traceback"),
    [
        (InputError("no such class"), 2, "defend: error: no such class", False),
        (
            PermissionError(errno.EACCES, "Permission denied", "a.png"),
            2,
            "a.png: Permission",
            False,
        ),
        (OSError(errno.ENOSPC, "No space left on device"), 2, "make room", False),
        (Unavailable("the PKI is away"), 1, "defend: error: the PKI is away", False),
        (ValueError("shapes differ"), 1, "internal error", True),
        (OSError(errno.EBADF, "Bad file descriptor"), 1, "internal error", True),
        (ModuleNotFoundError(name="jinja2"), 2, "the extra [report]", False),
        (ModuleNotFoundError(name="server.gone"), 1, "internal error", True),
    ],
)
def test_only_the_users_faults_exit_with_2(monkeypatch, capsys, error, code, message, traceback):
    def fail(args):
        raise error

    monkeypatch.setattr(status, "run", fail)
    assert main(["status", "run"]) == code
    printed = capsys.readouterr().err
    assert message in printed and ("Traceback" in printed) == traceback


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"defend {version('defend-fl')}\n"


@pytest.fixture
def log_of(monkeypatch, capsys):
    """The log of a long-running command in which two quick rounds finish."""

    def play(args):
        progress = Progress(range(1, 3))
        for number, second in (1, "accepted"), (2, "missing"):
            verdicts = {"a": {"status": "accepted"}, "b\x1b\nERROR": {"status": second}}
            figures = {"gacc": 0.5, "srec": None, "asr": None}
            record = {"round": number, "seconds": 0, "rolled_back": False, "verdicts": verdicts}
            progress.report(record | {"validation": figures}, 0)
        logging.getLogger("defend").debug("not for users")

    def run(*words):
        assert main(["sweep", "plan.toml", *words]) == 0
        return capsys.readouterr().err.splitlines()

    monkeypatch.setattr(sweep, "run", play)
    monkeypatch.setenv(FORMAT_VARIABLE, "")
    return run


def test_the_log_has_times_levels_every_round_and_missing_replies(log_of):
    *entries, continuation = log_of()
    found = [re.match(r"\d{4}-\d\d-\d\dT[\d:]{8}Z (\w+) +Round (\d)", e).groups() for e in entries]
    assert found == [("INFO", "1"), ("INFO", "2"), ("WARNING", "2")]
    assert entries[-1].endswith("no reply from b\\x1b") and continuation == "  ERROR"


def test_the_log_as_json(log_of):
    _, second, warning = map(json.loads, log_of("--log-format", "json"))
    assert (second["level"], second["round"], second["gacc"]) == ("INFO", 2, 0.5)
    assert warning["missing"] == ["b\x1b\nERROR"]
