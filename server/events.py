"""Adding to the audit log of a run whose last round is over."""

import time
from contextlib import suppress
from pathlib import Path

from pki.crl import Crl, Standing
from server.audit_log import LogWriter
from server.records import Event
from server.store import InUse, RunFolder, RunStore, reopen_store


def log_event(store: RunStore, event: Event) -> None:
    """Store an event and log it. If a crash comes between, the next writer completes the log."""
    LogWriter(store)  # refuses a log that does not match the folder, before anything is added
    store.add_event(event)
    LogWriter(store)


def logged_standings(folder: RunFolder) -> dict[str, Standing]:
    """The PKI's latest decision on each link tag, as far as the run has noted them."""
    noted = [
        (tag, Standing(*standing))
        for record in folder.rounds()
        for tag, standing in record["fleet"]["standings"]
    ]
    noted += [
        (event.tag, Standing(event.kind == "revocation", event.decision))
        for event in folder.events()
        if event.tag and event.decision
    ]
    return dict(sorted(noted, key=lambda pair: pair[1].number))


def news_in(crl: Crl, known: dict[str, Standing]) -> list[tuple[str, Standing]]:
    """The decisions in `crl` that came after the `known` ones."""
    return [
        (tag, standing)
        for tag, standing in crl.standings.items()
        if standing.number > (known[tag].number if tag in known else 0)
    ]


def log_standing(store: RunStore, tag: str, standing: Standing, retired: bool) -> None:
    """Log a decision of the PKI that came after the last round."""
    event = Event(
        kind="revocation" if standing.revoked else "reinstatement",
        round=store.finished_rounds(),
        time=time.time(),
        tag=tag,
        decision=standing.number,
        retired=retired,
    )
    log_event(store, event)


def log_standings(path: Path, crl: Crl) -> bool:
    """Log what is new in `crl`. False if the run is not finished, or has another writer."""
    with suppress(InUse), reopen_store(path, wait=0) as store:
        if store.summary():
            for tag, standing in news_in(crl, logged_standings(store)):
                log_standing(store, tag, standing, tag in crl.retired)
            return True
    return False
