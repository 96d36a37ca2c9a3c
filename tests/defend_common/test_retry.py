"""The one retry loop."""

import asyncio
import logging

import pytest

from defend_common.retry import Retry


def failing(*errors):
    left = list(errors)

    def attempt():
        if left:
            raise left.pop(0)
        return "done"

    return attempt


def is_outage(error):
    return isinstance(error, ConnectionError)


def test_each_cause_is_logged_once_and_so_is_the_recovery(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("defend"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("defend"), "propagate", False)
    attempt = failing(*map(ConnectionError, ("away", "away", "busy", "away")))
    with caplog.at_level(logging.INFO, "defend"):
        assert Retry(is_outage, "Back").call(attempt) == "done"
        assert Retry(is_outage, "Unheard", quiet=999).call(failing(ConnectionError())) == "done"
    assert caplog.messages == ["Waiting: away", "Waiting: busy", "Back"]


def test_another_error_is_raised_at_once():
    attempt = failing(ConnectionError(), KeyError())
    with pytest.raises(KeyError):
        asyncio.run(Retry(is_outage).call_async(lambda: asyncio.to_thread(attempt)))


def test_the_last_error_is_raised_at_the_limit():
    with pytest.raises(ConnectionError, match="first"):
        Retry(is_outage, limit=0).call(failing(ConnectionError("first")))
