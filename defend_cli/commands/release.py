"""`defend release`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from defend_common.errors import InputError
from defend_common.text import printable

if TYPE_CHECKING:
    from pki.holder import Holder
    from server.releases import Releases
    from server.store import RunFolder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="RUN", help="the run folder of a server")
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--rollback",
        action="store_true",
        help="withdraw this run's model, and return to the release before it",
    )
    action.add_argument("--list", action="store_true", help="show the releases, and change nothing")
    parser.add_argument("--reason", default="", metavar="TEXT", help="a note for the audit log")
    for name, what in ("credentials", "credentials"), ("releases", "folder of releases"):
        text = f"the server's {what}, if not where the run last had it"
        parser.add_argument(f"--{name}", type=Path, metavar="DIR", help=text)


def run(args: argparse.Namespace) -> None:
    from server.shipping import roll_back, ship_by_hand
    from server.store import RunFolder, reopen_store

    folder = RunFolder(args.folder)
    server, releases = _server_of(folder, args.credentials, args.releases)
    if args.list:
        return _print_history(releases)
    with reopen_store(args.folder) as store:
        try:
            if args.rollback:
                entry = roll_back(store, releases, args.reason)
                print(f"Rolled back. Vehicles now get the model of {printable(entry.run)}.")
            elif ship_by_hand(store, releases, args.reason):
                print(f"Released. Vehicles now get the model of {args.folder}.")
                if (gate := store.gate()) and not gate.ship:
                    print(f"The gate had held it. {printable(gate.reason)}")
            else:
                print(f"The model of {args.folder} is already the current release.")
        finally:
            _lodge(store, server)
    print("A running server hands it out at once, and a stopped one from its next start.")


def _server_of(
    folder: "RunFolder", credentials: Path | None, releases: Path | None
) -> tuple["Holder", "Releases"]:
    from pki.certificates import Role
    from pki.holder import Holder
    from server.audit import campaign_of
    from server.deployment import RELEASES
    from server.releases import Releases
    from server.shipping import check_same_pki

    campaign_of(folder)
    noted = folder.run.get("server") or (
        {"credentials": "server"} if "testbed" in folder.run else {}
    )
    if not credentials:
        credentials = (folder.path / noted.get("credentials", "")).resolve()
        if not noted or not credentials.is_dir():
            raise InputError(f"give --credentials: {folder.path} does not lead to its server's")
        if "releases" in noted:
            releases = releases or (folder.path / noted["releases"]).resolve()
    server = Holder.open(credentials, Role.SERVER, noted.get("pki"))
    check_same_pki(folder, server.trust)
    return server, Releases(releases or credentials / RELEASES)


def _print_history(releases: "Releases") -> None:
    from datetime import UTC, datetime

    from defend_cli.text import table

    rows = [
        [
            f"{datetime.fromtimestamp(entry.release.time, UTC):%Y-%m-%d %H:%M}",
            entry.release.how,
            printable(entry.run),
            str(releases.path(entry.release.model)),
        ]
        for entry in releases.history()
    ]
    print(table(["UTC", "how", "run", "file"], rows, "<") if rows else "Nothing has been released.")


def _lodge(folder: "RunFolder", server: "Holder") -> None:
    """Leave the log's new head with the RA, without which the run fails its audit."""
    from pki.certificates import subject_of
    from pki.client import PkiClient
    from pki.errors import Refused
    from pki.folder import Pki
    from pki.messages import Head
    from pki.trust import sign
    from server.audit import campaign_of
    from server.audit_log import LogWriter

    if not folder.events():
        return
    chain, credential = LogWriter(folder).chain, server.credential()
    head = Head(campaign=campaign_of(folder), entries=chain.entries, sha256=chain.sha256)
    try:
        if "testbed" in folder.run:  # its PKI is no longer served
            with Pki(folder.path / "pki") as pki:
                pki.ra.lodge(head, sign(credential, head), subject_of(credential.certificate).name)
        else:
            with PkiClient(server.pki, server.trust) as client:
                client.lodge(sign(credential, head))
    except Refused as refusal:
        print(
            f"The RA has no head of the new log entry ({printable(refusal)}). Repeat this command "
            "when the PKI is back; until then the run fails its audit."
        )
