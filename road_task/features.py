"""Features of a frozen backbone, computed once for each image."""

import hashlib
import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock
from safetensors import safe_open
from safetensors.numpy import load_file, save

from defend_common.progress import progress_bar
from road_task.data.cache import KEY_BYTES, cache_folder, cached_rows
from road_task.data.samples import Samples
from road_task.errors import TaskError
from road_task.hardware import choose_hardware, cores
from road_task.settings import TrainingSettings
from road_task.weights import HEAD, Weights, weights_sha256

log = logging.getLogger("defend")


def frozen_backbone(settings: TrainingSettings) -> Path:
    """The cached file with the backbone that `settings` name. It is made anew if it is damaged."""
    # A user's file is read and checked each time, since it or the files beside it may change.
    weights = None if settings.weights in ("pretrained", "random") else _load_backbone(settings)
    source = weights_sha256(weights) if weights else settings.weights
    key = hashlib.sha256(f"{settings.model}:{settings.side}:{source}".encode())
    path = cache_folder() / f"backbone-{key.hexdigest()[:24]}.safetensors"
    checksum = path.with_suffix(".sha256")
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not (path.exists() and checksum.exists() and checksum.read_bytes() == _checksum(path)):
            weights = weights or _load_backbone(settings)
            width = weights["head.weight"].shape[1]
            frozen = {name: array for name, array in weights.items() if name not in HEAD}
            facts = {"sha256": weights_sha256(frozen), "width": str(width)}
            path.with_suffix(".partial").write_bytes(save(frozen, facts))
            path.with_suffix(".partial").replace(path)
            checksum.write_bytes(_checksum(path))
    return path


def _load_backbone(settings: TrainingSettings) -> Weights:
    from road_task.full import FullLearner

    return FullLearner(settings, classes=2).initial(seed=0)


def _checksum(path: Path) -> bytes:
    return hashlib.sha256(path.read_bytes()).hexdigest().encode()


def backbone_facts(backbone: Path) -> tuple[str, int]:
    """The hash of a backbone's weights, and the number of its features."""
    with safe_open(backbone, "numpy") as file:
        return file.metadata()["sha256"], int(file.metadata()["width"])


def cached_features(settings: TrainingSettings, backbone: Path, images: Samples) -> Samples:
    """The same samples, with features for rows."""
    sha256, width = backbone_facts(backbone)

    def produce(positions: list[int]) -> Iterator[np.ndarray]:
        from road_task.full import FullLearner

        learner, weights = FullLearner(settings, classes=2), load_file(backbone)
        if weights_sha256(weights) != sha256:
            raise TaskError(f"{backbone} is damaged: it does not match its recorded hash")
        log.info("Computing the features of %d images", len(positions))
        stride = 4 * cores() * learner.pass_size
        with progress_bar("Features", len(positions), "image") as advance:
            for start in range(0, len(positions), stride):
                part = positions[start : start + stride]
                # Kernels round by batch size. In full batches a feature depends on its image alone.
                padded = np.resize(part, len(part) + -len(part) % learner.pass_size)
                yield from learner.features(weights, images.take(padded))[: len(part)]
                advance(len(part))

    keys = [int(digest).to_bytes(KEY_BYTES) for digest in images.digests]
    name = f"features-{sha256[:24]}-{settings.side}"
    if (hardware := choose_hardware(settings)) != ("cpu", "float32"):
        name += f"-{hardware.device}-{hardware.precision}"
    table, rows = cached_rows(name, np.dtype((np.float32, (width,))), keys, produce)
    return Samples(np.asarray(table), rows, images.labels, images.digests)
