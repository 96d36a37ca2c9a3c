"""Which release and protocol each vehicle runs."""

import json
import re
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from defend_common.files import write_json
from defend_wire import fleet_api
from pki.errors import Reason, Refused

VERSIONS = "versions.json"
_SAVE_SECONDS = 1


class Versions:
    """Refuses other protocols, and keeps what each vehicle last claimed in the run folder."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / VERSIONS
        self._vehicles: dict[str, dict[str, Any]] = {}
        if self._path.exists():
            self._vehicles = json.loads(self._path.read_text())["vehicles"]
        self._changed, self._saved_at = False, 0.0

    def check(self, tag: str, headers: Mapping[str, str]) -> None:
        """Note the versions in a call's metadata, and refuse the call if they do not fit."""
        protocol = headers.get(fleet_api.PROTOCOL_HEADER, "1")
        release = headers.get(fleet_api.RELEASE_HEADER, "")
        if not re.fullmatch(r"[0-9]{1,6}", protocol):
            raise Refused(Reason.MALFORMED, "the protocol version must be a number")
        if not re.fullmatch(r"[0-9][0-9A-Za-z.+!-]{0,39}", release):
            release = ""
        entry = {"release": release or None, "protocol": int(protocol)}
        if self._vehicles.get(tag) != entry:
            self._vehicles[tag], self._changed = entry, True
        if int(protocol) != fleet_api.PROTOCOL:
            # Vehicles of every protocol stop at this reason, and show its message.
            raise Refused(Reason.BUNDLE, fleet_api.mismatch(int(protocol), fleet_api.PROTOCOL))

    def save(self) -> None:
        """Write the file, if it has changed and was not written within the last second."""
        if self._changed and time.monotonic() - self._saved_at > _SAVE_SECONDS:
            release = fleet_api.VERSIONS[fleet_api.RELEASE_HEADER]
            server = {"release": release, "protocol": fleet_api.PROTOCOL}
            write_json(self._path, {"server": server, "vehicles": self._vehicles})
            self._changed, self._saved_at = False, time.monotonic()
