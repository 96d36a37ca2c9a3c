"""`defend audit`"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from defend_cli.text import printable
from defend_common.errors import InputError

if TYPE_CHECKING:
    from pki.crl import Standing
    from pki.messages import Signed
    from pki.trust import Trust

FAILED = 1
_STEPS = {
    "gate": "released by the gate",
    "hold": "held by the gate",
    "hand": "released by hand",
    "rollback": "rolled back",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the run folder of a server")
    parser.add_argument("--root", type=Path, metavar="FILE", help="the PKI's root.pem")
    parser.add_argument("--head", type=Path, metavar="FILE", help="what `defend pki heads` wrote")
    parser.add_argument(
        "--pki",
        type=Path,
        metavar="DIR",
        help="the PKI's folder, in place of --root and --head; a testbed run defaults to its own",
    )


def run(args: argparse.Namespace) -> int:
    return audit_run(args.folder, args.root, args.head, args.pki)


def audit_run(
    folder: Path, root: Path | None = None, head: Path | None = None, pki: Path | None = None
) -> int:
    """Print the result of an audit, and return the exit status."""
    from server.audit import audit, campaign_of
    from server.store import RunFolder

    stored = RunFolder(folder)
    campaign = campaign_of(stored)
    if not (pki or (root and head)) and stored.run.get("testbed"):
        pki = folder / "pki"
    trust, heads = _anchors(campaign, root, head, pki)
    try:
        standings = _standings(campaign, trust, head, pki)
        found = audit(folder, trust, heads, standings)
    except (InputError, FileNotFoundError) as error:
        print(f"Audit FAILED: {printable(error)}", file=sys.stderr)
        return FAILED
    print(
        f"Audit passed: {found.entries} entries, {found.rounds} rounds, {found.statements} updates "
        f"signed with {found.pseudonyms} pseudonyms, {found.exclusions} exclusions, "
        f"{found.reinstatements} reinstatements\n"
        f"Checked against the root of {root or pki} and {len(heads)} heads of {head or pki}"
    )
    if found.releases:
        print("The model was " + ", then ".join(_STEPS[step] for step in found.releases))
    for tag in found.reinstated_since:
        print(f"The PKI has reinstated {tag} since the log's last entry")
    if found.unlodged:
        print(f"The run is live, and no head covers its last {found.unlodged} entries yet")
    return 0


def _anchors(
    campaign: str, root: Path | None, head: Path | None, pki: Path | None
) -> tuple["Trust", list["Signed"]]:
    from pki.folder import Pki
    from pki.heads import read_heads
    from pki.trust import Trust

    if root and head:
        return Trust.load(root), read_heads(head)
    if not pki:
        raise InputError(
            "an audit needs what the server cannot have changed: give --root and --head "
            "(see `defend pki heads`), or --pki"
        )
    with Pki(pki) as authority:
        trust = Trust.load(root) if root else authority.trust
        return trust, read_heads(head) if head else authority.ra.heads(campaign)


def _standings(
    campaign: str, trust: "Trust", head: Path | None, pki: Path | None
) -> Mapping[str, "Standing"] | None:
    """The PKI's latest decisions. An older file of heads has none."""
    from pki.crl import Crl
    from pki.folder import Pki
    from pki.heads import read_crl

    if pki:
        with Pki(pki) as authority:
            tags = authority.ra.tags(campaign).values()
            return {tag: authority.pca.standing(tag) for tag in tags}
    if not (head and (pem := read_crl(head))):
        return None
    try:
        return Crl.parse(pem, trust, campaign).standings
    except ValueError as error:
        raise InputError(f"the CRL in {head} fails: {error}") from error
