"""From a sweep file to the runs that it asks for."""

import hashlib
import itertools
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from defend_common.config import by_field, read_toml, validate
from defend_common.spelling import did_you_mean
from road_task.errors import TaskError
from testbed.settings import SimulationSettings

MAX_RUNS = 20_000
Figure = Literal["curves", "rates", "confusion", "clusters"]


class _File(BaseModel):
    base: dict[str, Any] = {}
    cases: dict[str, dict[str, Any]] = {}
    grid: list[dict[str, Any]] | dict[str, Any] = []


class _Heading(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)
    name: str = "Results"
    case: list[str] = []
    figures: list[Figure] = ["curves"]


@dataclass(frozen=True)
class Cell:
    """One row of a table: runs that differ in their seed alone."""

    labels: dict[str, Any]
    """Its case and its value on each axis of the grid."""
    runs: dict[str, SimulationSettings]
    """By the name of the run's folder."""


@dataclass(frozen=True)
class Grid:
    """One table."""

    name: str
    figures: list[Figure]
    cells: list[Cell]


def read_plan(path: Path) -> list[Grid]:
    """The grids of a sweep file. Every run's settings are checked here, before any starts."""
    file = validate(_File, read_toml(path), path)
    fields = SimulationSettings.model_fields
    base = by_field(file.base, fields, f"{path}, [base]")
    cases = {name: by_field(v, fields, f"{path}, case {name}") for name, v in file.cases.items()}
    grids, total = [], 0
    if not file.grid:
        raise TaskError(f"{path} needs a [[grid]] table, with lists such as seed = [0, 1]")
    for number, table in enumerate([file.grid] if isinstance(file.grid, dict) else file.grid, 1):
        where = f"{path}, grid {number}"
        values = by_field(table, [*fields, *_Heading.model_fields], where)
        given = {key: values.pop(key) for key in _Heading.model_fields if key in values}
        if isinstance(given.get("case"), str):
            given["case"] = [given["case"]]
        heading = validate(_Heading, given, where)
        if unknown := [name for name in heading.case if name not in cases]:
            raise TaskError(
                f"{where}: there is no case {unknown[0]!r}{did_you_mean(unknown[0], cases)}"
            )
        axes = {name: value for name, value in values.items() if isinstance(value, list)}
        if empty := [name for name, value in axes.items() if not value]:
            raise TaskError(f"{where}: the list for {empty[0]} is empty")
        chosen = list(dict.fromkeys(heading.case or cases))
        total += max(1, len(chosen)) * math.prod(map(len, axes.values()))
        if total > MAX_RUNS:
            raise TaskError(f"{path} asks for more than the limit of {MAX_RUNS:,} runs")
        seeds = [{"seed": seed} for seed in axes.pop("seed", [])] or [{}]
        axes = ({"case": chosen} if chosen else {}) | axes
        cells = []
        for point in itertools.product(*axes.values()):
            labels = dict(zip(axes, point, strict=True))
            options = {**base, **cases.get(labels.get("case", ""), {}), **values, **labels}
            options.pop("case", None)
            runs = (validate(SimulationSettings, options | seed, where) for seed in seeds)
            cells.append(Cell(labels, {_folder(run): _located(run, path.parent) for run in runs}))
        grids.append(Grid(heading.name, heading.figures, cells))
    return grids


def slug(text: str) -> str:
    """A part of a file name that stands for `text`."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]


def _folder(settings: SimulationSettings) -> str:
    """Equal settings share a folder, whichever grid asks for them."""
    decisive = settings.model_dump_json(exclude_defaults=True, exclude={"engine", "workers"})
    digest = hashlib.sha256(decisive.encode()).hexdigest()[:12]
    return f"{slug(Path(settings.defense).stem)}-seed{settings.seed}-{digest}"


def _located(settings: SimulationSettings, folder: Path) -> SimulationSettings:
    """Take the paths in `settings` as relative to `folder`."""
    texts: Mapping[str, str] = settings.model_dump(include={"defense", "attack", "weights"})
    paths: dict[str, Any] = {
        name: str((folder / text).resolve())
        for name, text in texts.items()
        if text.endswith((".py", ".safetensors"))
    }
    if settings.data:
        paths["data"] = (folder / settings.data).resolve()
    return settings.model_copy(update=paths)
