"""Shipping a run's model and taking it back. Each step is logged before vehicles can see it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Literal

from defend_common.errors import InputError
from defend_common.files import copy_file
from defend_strategy.weights import Weights
from defend_wire.statements import Release
from pki.crl import Crl
from pki.errors import Refused
from pki.trust import Trust
from server.audit import campaign_of, check_ungated_release
from server.events import log_event
from server.records import Event, Gate
from server.releases import Entry, Releases
from server.store import CRL, RELEASE, RunFolder, RunStore

log = logging.getLogger("defend")


@contextmanager
def exported(folder: RunFolder, model: Weights) -> Iterator[Path]:
    """A temporary file with `model` as vehicles would get it."""
    from road_task.export import export  # head training needs torch for nothing else

    with TemporaryDirectory(prefix=".export-", dir=folder.path) as scratch:
        path = Path(scratch, RELEASE)
        export(folder.training, folder.classes, model, folder.frozen(), path)
        yield path


def ship(
    store: RunStore,
    releases: Releases,
    model: Path,
    reason: str,
    gate: Gate | None = None,
    baseline: str | None = None,
) -> None:
    """Release the file `model`: by hand, or because `gate` let it pass. Hold the releases' lock."""
    how: Literal["gate", "hand"] = "gate" if gate else "hand"
    release = Release(
        model=releases.keep(model), time=releases.next_time(), how=how, baseline=baseline
    )
    copy_file(model, store.path / RELEASE)
    _log_release(store, release, reason, gate)
    earlier = len(releases.history())
    releases.add(_entry(store, release, earlier - 1 if earlier else None))


def ship_by_hand(store: RunStore, releases: Releases, reason: str) -> bool:
    """Release a finished run's model, whatever the gate said. False if that was done already."""
    if not store.summary():
        raise InputError(
            f"{store.path} has not finished. To end it now, start its server with "
            f"--rounds {max(store.finished_rounds(), 1)}"
        )
    with releases.locked():
        current = releases.current()
        last = next((e for e in reversed(store.events()) if e.kind == "release"), None)
        shipped = last and (last.how, last.round, last.file_sha256)
        if current and shipped == ("hand", store.finished_rounds(), current.release.model.sha256):
            with suppress(InputError):  # a damaged file is shipped anew
                releases.checked_path(current)
                return False
        with exported(store, store.model()) as model:
            ship(store, releases, model, reason)
    return True


def roll_back(store: RunStore, releases: Releases, reason: str) -> Entry:
    """Withdraw the current release, which must be this run's. Returns the one in its place."""
    with releases.locked():
        current = releases.current()
        if not current:
            raise InputError(f"nothing has been released: {releases.folder} has no history")
        if current.campaign != campaign_of(store):
            raise InputError(
                f"vehicles get the model of {current.run}, not that of {store.path}; "
                "name that run to roll it back"
            )
        if current.previous is None:
            raise InputError(f"{store.path} gave the first release, so there is none to return to")
        earlier = releases.history()[current.previous]
        releases.checked_path(earlier)
        release = Release(model=earlier.release.model, time=releases.next_time(), how="rollback")
        _log_release(store, release, reason)
        releases.add(entry := earlier.model_copy(update={"release": release}))
    return entry


def adopt_earlier_release(out: Path, releases: Releases, trust: Trust) -> None:
    """Begin an empty history with the last model of a run from before there was a gate.

    Such a run is looked for in `out` and in the folders beside it.
    """
    with releases.locked():
        if releases.current():
            return
        found = (_ungated(path.parent, trust) for path in out.resolve().parent.glob(f"*/{RELEASE}"))
        ended = [(run.round(run.finished_rounds())["time"], run) for run in found if run]
        if ended:
            time, run = max(ended, key=lambda pair: pair[0])
            check_ungated_release(run)
            release = Release(model=releases.keep(run.path / RELEASE), time=time, how="gate")
            releases.add(_entry(run, release, None))
            log.info("The model of %s counts as the last release", run.path)


def check_same_pki(run: RunFolder, trust: Trust) -> None:
    """Refuse a run that took place under another PKI."""
    try:
        Crl.parse((run.path / CRL).read_text(), trust, campaign_of(run))
    except Refused:
        raise InputError(f"{run.path} ran under another PKI than these credentials") from None


def _ungated(path: Path, trust: Trust) -> RunFolder | None:
    """The run in `path`, if it finished without a gate and under this PKI."""
    with suppress(InputError, OSError):
        check_same_pki(run := RunFolder(path), trust)
        if run.summary() and not run.gate():
            return run
    return None


def _entry(run: RunFolder, release: Release, previous: int | None) -> Entry:
    name = run.path.resolve().name
    return Entry(release=release, campaign=campaign_of(run), run=name, previous=previous)


def _log_release(store: RunStore, release: Release, reason: str, gate: Gate | None = None) -> None:
    event = Event(
        kind="release",
        round=store.finished_rounds(),
        time=release.time,
        reason=reason,
        how=release.how,
        file_sha256=release.model.sha256,
        gate=gate,
    )
    log_event(store, event)
