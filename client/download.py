"""Fetching a file of the plan, which travels compressed."""

import asyncio
from pathlib import Path

from client.link import Link
from defend_common.files import write_bytes
from defend_wire.entropy import Undecodable, unpack_file
from defend_wire.statements import File, Plan
from pki.errors import Reason, Refused


async def download(link: Link, plan: Plan, file: File, path: Path) -> None:
    """Make `path` hold `file`, unless it does already."""
    if path.exists() and File.of(path) == file:
        return
    await link.download(plan.packed[file.sha256], packed := path.with_suffix(".packed"))
    try:
        content = await asyncio.to_thread(unpack_file, packed.read_bytes(), file.size)
    except Undecodable:
        content = b""
    for leftover in (packed, *path.parent.glob(".*.partial")):  # also of files no longer offered
        leftover.unlink()
    if File.of_content(content) != file:
        raise Refused(Reason.FORGED, f"{path.name} is not the file that the server signed")
    write_bytes(path, content)
