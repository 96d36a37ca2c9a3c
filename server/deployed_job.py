"""The job of `defend server`: its images, its vehicles and its release gate."""

import logging
import os
import secrets
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from defend_common.errors import InputError
from pki.certificates import Role
from pki.holder import Holder
from pki.trust import Trust
from road_task.data import rscd
from road_task.data.load import load_labelled
from road_task.data.samples import Labelled, Samples
from road_task.learner import make_learner
from server.audit import campaign_of
from server.channel import VehicleChannel
from server.deployment import DeployedRunSettings, ServerSettings
from server.fleet import Fleet
from server.gate import Split
from server.job import Job
from server.release_gate import ReleaseGate
from server.releases import Releases
from server.shipping import adopt_earlier_release
from server.store import BACKBONE, RunFolder
from server.warm_start import settings_for

log = logging.getLogger("defend")


def campaign_in(out: Path) -> str:
    """The campaign of the run in `out`, or a new one."""
    return campaign_of(RunFolder(out)) if (out / "run.json").exists() else secrets.token_hex(16)


def deployed_job(settings: ServerSettings) -> Job:
    """The job of `defend server`."""
    out = settings.out
    settings = settings_for(settings, out)
    run = DeployedRunSettings(**settings.model_dump(include=set(DeployedRunSettings.model_fields)))
    images = _load(settings.validation, run.side, run.classes or None, run.task)
    if len(classes := images.classes) < 2:
        raise InputError(f"{settings.validation} must hold images of at least two classes")
    order = rscd.TASKS[run.task].classes if run.task else None
    hazard = tuple(map(order.index, classes)) if order else None
    for_gate, split = gate_images(settings, images)
    learner = make_learner(run, len(classes), _own_backbone(out))
    channel = VehicleChannel(run, classes)
    job = Job(out, True, run, classes, hazard, learner, images.samples, channel, run.defense)

    trust = Holder.open(settings.credentials, Role.SERVER).trust
    releases = Releases(settings.release_folder)
    adopt_earlier_release(out, releases, trust)
    deploy(job, trust, campaign_in(out), run.per_round, run.min_vehicles)
    job.parts.append(ReleaseGate(job, for_gate, split, releases))
    job.notes["server"] = {
        "credentials": os.path.relpath(settings.credentials.resolve(), out.resolve()),
        "releases": os.path.relpath(releases.folder.resolve(), out.resolve()),
        "pki": settings.pki,
    }
    return job


def deploy(job: Job, trust: Trust, campaign: str, cohort: int, quorum: int | None) -> None:
    """Put a job on real vehicles. A round needs `quorum` of them, and is full with `cohort`."""
    fleet = Fleet(job, trust, campaign, cohort, quorum)
    job.channel = fleet.channel
    job.parts.append(fleet)


def _own_backbone(out: Path) -> Path | None:
    """The checked backbone of a run that has begun, which then needs no other copy."""
    if not (out / BACKBONE).exists():
        return None
    (folder := RunFolder(out)).frozen()
    return folder.backbone


def _load(path: Path, side: int, classes: tuple[str, ...] | None, task: str | None) -> Labelled:
    images = load_labelled(path, side, classes, task)
    if skipped := images.skipped:
        log.warning("Skipped %d unreadable files of %s, such as %r", len(skipped), path, skipped[0])
    return images


def gate_images(
    settings: ServerSettings, validation: Labelled
) -> tuple[Callable[[int], Samples], Split]:
    """The test images that are not also validation images or, without any, the latter."""
    classes, side = validation.classes, settings.side
    if settings.test:
        test = _load(settings.test, side, classes, settings.task).samples
        unseen = test.take(~np.isin(test.digests, validation.samples.digests))
        if copies := len(test) - len(unseen):
            log.warning("Left out %d test images that are also validation images", copies)
        if len(unseen):
            return _at_any_size(settings.test, unseen, classes, settings), "test"
    log.warning(
        "The release gate will use the validation images, which the defence and calibration also "
        "use, so it may miss a fault. Give it other images with --test"
    )
    return _at_any_size(settings.validation, validation.samples, classes, settings), "validation"


def _at_any_size(
    path: Path, samples: Samples, classes: tuple[str, ...], settings: ServerSettings
) -> Callable[[int], Samples]:
    """The last release may take images of another size than the new model."""
    counts = np.bincount(samples.labels, minlength=len(classes))
    if absent := [name for name, count in zip(classes, counts, strict=True) if not count]:
        raise InputError(
            f"{path} has no images of its own of {', '.join(absent)}, and the release gate checks "
            "every class"
        )

    @cache
    def at_size(side: int) -> Samples:
        if side == settings.side:
            return samples
        again = load_labelled(path, side, classes, settings.task).samples
        again = again.take(np.isin(again.digests, samples.digests))
        if not np.array_equal(again.labels, samples.labels):
            raise InputError(f"the images in {path} have changed; start the server again")
        return again

    return at_size
