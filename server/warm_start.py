"""`--from`: continuing an earlier model, whose classes may be others."""

import hashlib
import logging
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from defend_common.errors import InputError
from defend_common.files import copy_file
from defend_common.spelling import plain
from road_task.data.cache import cache_folder
from road_task.model_file import read_weights
from road_task.weights import HEAD, Weights, weights_sha256
from server.settings import RunSettings
from server.store import START, RunFolder, RunStore, as_begun

log = logging.getLogger("defend")
S = TypeVar("S", bound=RunSettings)


def settings_for(settings: S, out: Path) -> S:
    """`settings`, completed from the run in `out` and from the model that they continue.

    Call this before making a learner. `weights` then names an exported file of that model, and
    the learner refuses it if `model` was given and is another.
    """
    settings, source = as_begun(settings, out), settings.from_
    if not source or (out / START).exists():
        return settings
    if source.resolve() == out.resolve():
        raise InputError("--from names this run's own folder; give a new --out, or use --resume")
    file, inherited = _exported(RunFolder(source)) if source.is_dir() else (source, {})
    card, given = read_weights(file)[0], settings.model_fields_set
    inherited = {"model": card.model, "image_size": card.side} | inherited
    if settings.image_size not in (None, card.side):
        raise InputError(
            f"{source} takes images of {card.side} px, not {settings.image_size}; leave out "
            "--image-size, or start anew from its backbone with --weights in place of --from"
        )
    if "weights" in given and settings.weights not in (str(file), "pretrained"):
        raise InputError("give --from or --weights, not both: --from brings its own weights")
    unset = {name: value for name, value in inherited.items() if name not in given}
    settings = settings.model_copy(update=unset | {"image_size": card.side, "weights": str(file)})
    recipe = {name: value for name, value in settings.recipe_defaults.items() if name not in given}
    return settings.model_copy(update=recipe)


def warm_start(store: RunStore, settings: RunSettings, initial: Weights) -> Weights:
    """`initial`, which has the earlier model's backbone, with that model's output layer.

    A new class starts from the mean of the others' neurons, and so changes no answer until it
    has been trained.
    """
    if not (path := store.path / START).exists():
        copy_file(Path(settings.weights), path)
    card, earlier = read_weights(path)
    known = {plain(name): row for row, name in enumerate(card.classes)}
    rows = [known.pop(plain(name), None) for name in store.classes]
    if not (kept := [row for row in rows if row is not None]):
        log.warning(
            "%s has none of this run's classes, so only its backbone is used", settings.from_
        )
        return initial
    new = [name for name, row in zip(store.classes, rows, strict=True) if row is None]
    log.info(
        "Continuing %s. New classes: %s. Classes left out: %s",
        *(settings.from_, _names(new), _names([card.classes[row] for row in known.values()])),
    )

    def layer(old: np.ndarray) -> np.ndarray:
        return np.stack([old[kept].mean(axis=0) if row is None else old[row] for row in rows])

    return initial | {name: layer(earlier[name]) for name in HEAD}


def _exported(run: RunFolder) -> tuple[Path, dict[str, Any]]:
    """A finished or unfinished run's model as a file, and the settings that the run passes on."""
    from road_task.export import export

    (model, frozen), training = run.weights(), run.training
    content = f"{weights_sha256(frozen | model)} {run.classes} {training.model} {training.side}"
    path = cache_folder() / f"start-{hashlib.sha256(content.encode()).hexdigest()[:24]}.safetensors"
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    export(training, run.classes, model, frozen, path)
    return path, {"model": training.model, "train": training.train}


def _names(classes: list[str]) -> str:
    return ", ".join(classes) or "none"
