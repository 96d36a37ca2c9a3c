"""Setting aside the runs of a sweep whose images or files have changed since they began."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import count
from pathlib import Path

from defend_common.errors import InputError
from defend_common.files import write_json
from road_task.data.load import load
from road_task.data.settings import DataSettings
from server.job import samples_sha256
from server.store import RunFolder
from testbed.ownership import with_test_cameras
from testbed.settings import FleetSettings
from testbed.sweep.plan import files_named

log = logging.getLogger("defend")
_IMAGE_FIELDS = {*DataSettings.model_fields, "seed", "night", "blur"}


def set_aside_outdated(runs: Mapping[Path, FleetSettings], out: Path) -> None:
    """Move each run that would now have other inputs to `out/outdated`.

    A run folder has a hash of its images. `out/inputs.json` has one of all else that it read.
    """
    recorded, file_sha256, images = _read(out / "inputs.json"), cache(_file_sha256), _Images()
    for path, settings in runs.items():
        by_name = settings.partition in ("drives", "folders")
        inputs = [file_sha256(file) for file in files_named(settings).values()]
        inputs += [images.names_sha256(settings)] if by_name else []
        if (path / "run.json").exists():
            if not images.are_those_of(folder := RunFolder(path), settings):
                _set_aside(path, out, "its images have changed")
            elif recorded.get(path.name, inputs) != inputs:
                _set_aside(path, out, "a file that it read has changed or moved")
            elif _has_other_defaults(folder, settings):
                _set_aside(path, out, "it was trained with an earlier release's defaults")
        recorded[path.name] = inputs
    write_json(out / "inputs.json", recorded)


class _Images:
    """Loads each data set once, however many runs use it."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[list[str], str, str]] = {}

    def are_those_of(self, folder: RunFolder, settings: FleetSettings) -> bool:
        if settings.data is None:
            return True
        stored = folder.classes, folder.run["data_sha256"]
        return self._facts(settings, folder.training.side)[:2] == stored

    def names_sha256(self, settings: FleetSettings) -> str:
        """A hash of the training images' names, which say what vehicle or drive holds them."""
        return self._facts(settings, settings.side)[2]

    def _facts(self, settings: FleetSettings, side: int) -> tuple[list[str], str, str]:
        key = settings.model_dump_json(include=_IMAGE_FIELDS)  # hashes do not depend on the side
        if key not in self._known:
            data = with_test_cameras(settings, load(settings, side, settings.seed))
            content = samples_sha256([data.train, data.validation, data.test])
            self._known[key] = list(data.classes), content, _sha256(data.train.files())
        return self._known[key]


def _has_other_defaults(folder: RunFolder, settings: FleetSettings) -> bool:
    stored = folder.settings
    other_recipe = stored["train"] == "full" and stored.get("recipe") != settings.recipe
    return other_recipe or stored["calibrate"] != settings.calibrates


def _set_aside(run: Path, out: Path, reason: str) -> None:
    (out / "outdated").mkdir(exist_ok=True)
    places = (out / "outdated" / f"{run.name}.{number}" for number in count(1))
    place = run.rename(next(place for place in places if not place.exists()))
    log.warning("Training %s again, since %s. The earlier run is in %s", run.name, reason, place)


def _file_sha256(path: Path) -> str:
    if path.is_dir():  # a run folder, whose model is in one of these
        return _sha256(map(_file_sha256, sorted(path.glob("*.safetensors"))))
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sha256(texts: Iterable[str]) -> str:
    return hashlib.sha256(json.dumps(list(texts)).encode()).hexdigest()


def _read(path: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {error}. Use a new folder.") from None
