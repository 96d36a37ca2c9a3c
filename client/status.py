"""The facts that `defend vehicle --status` shows, from the vehicle's folders alone."""

from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from client.signature import MODEL, PREVIOUS, find_signature, signature_path
from client.state import LOCK, VehicleState
from defend_common.errors import InputError
from pki.certificates import Role
from pki.holder import Holder
from pki.trust import Trust


def vehicle_status(credentials: Path, out: Path | None = None) -> dict[str, Any]:
    """The vehicle's state, whether it runs, and its two models, each checked now."""
    trust, state = Holder.open(credentials, Role.VEHICLE).trust, VehicleState.read(credentials)
    folder = out or state.model_folder or credentials
    return {
        "running": _is_running(credentials),
        **state.model_dump(mode="json", exclude={"format", "model_folder"}),
        "model": _model(folder / MODEL, trust),
        "previous": _model(folder / PREVIOUS, trust),
    }


def _is_running(credentials: Path) -> bool:
    try:
        with FileLock(credentials / LOCK, blocking=False):
            return False
    except Timeout:
        return True


def _model(path: Path, trust: Trust) -> dict[str, Any] | None:
    if not path.exists():
        return None
    if not signature_path(path).exists():
        return {"path": str(path), "problem": "it has no signature"}
    try:
        _, campaign, release = find_signature(path, trust)
    except InputError as error:
        return {"path": str(path), "problem": str(error)}
    facts = {"sha256": release.model.sha256, "how": release.how, "time": release.time}
    return {"path": str(path), "problem": "", "campaign": campaign, **facts}
