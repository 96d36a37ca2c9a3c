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
from road_task.data.settings import DataSettings
from road_task.errors import TaskError
from testbed.settings import FleetSettings, SimulationSettings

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
            runs = dict(_run(options | seed, path.parent, where) for seed in seeds)
            cells.append(Cell(labels, runs))
        grids.append(Grid(heading.name, heading.figures, cells))
    return grids


def slug(text: str) -> str:
    """A part of a file name that stands for `text`."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")[:40]


def files_named(settings: FleetSettings) -> dict[str, Path]:
    """The settings, besides `data`, that name a file or a folder."""
    texts = {
        name: text
        for name in ("defense", "attack")
        if (text := vars(settings)[name]).endswith(".py")
    }
    if settings.weights not in ("pretrained", "random"):
        texts["weights"] = settings.weights
    files = {name: Path(text) for name, text in texts.items()}
    return files | ({"from_": settings.from_} if settings.from_ else {})


def _run(options: Mapping[str, Any], home: Path, where: str) -> tuple[str, SimulationSettings]:
    """A run's name, and its settings with their paths taken as relative to `home`."""
    written = validate(DataSettings, {"data": options.get("data")}, where).data
    located = {"data": (home / written).resolve()} if written else {}
    settings = validate(SimulationSettings, {**options, **located}, where)
    paths = {
        name: (home / file.expanduser()).resolve() for name, file in files_named(settings).items()
    }
    typed = {name: type(vars(settings)[name])(path) for name, path in paths.items()}
    return _folder(settings.model_copy(update={"data": written})), settings.model_copy(update=typed)


def _folder(settings: SimulationSettings) -> str:
    """Equal settings share a folder, whichever grid asks for them."""
    defaults = {name: field.default for name, field in SimulationSettings.model_fields.items()}
    defaults |= settings.recipe_defaults
    decisive = {name for name, value in settings if value != defaults[name]} - {"engine", "workers"}
    digest = hashlib.sha256(settings.model_dump_json(include=decisive).encode()).hexdigest()[:12]
    return f"{slug(Path(settings.defense).stem)}-seed{settings.seed}-{digest}"
