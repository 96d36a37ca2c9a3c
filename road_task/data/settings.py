"""Settings of the data."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from road_task.data import rscd
from road_task.settings import Names, Settings


class DataSettings(Settings):
    """Which images to use."""

    data: Path | None = Field(
        None, description="Images: RSCD, class folders or a label CSV. Unset: synthetic patches."
    )
    task: Literal["friction", "material", "unevenness"] | None = Field(
        None, description="The RSCD task, which brings its classes, hazard order and flip."
    )
    classes: Names = Field((), description="Use only these classes, separated by commas.")
    train_size: int | None = Field(None, ge=1, description="Draw this many training images.")
    test_size: int | None = Field(None, ge=1, description="Draw this many test images.")
    validation_per_class: int = Field(
        40, ge=1, description="The most validation images of a class that the server keeps."
    )

    @property
    def expected_classes(self) -> tuple[str, ...]:
        """The classes that the data is known to have before it is read."""
        return self.classes or (rscd.TASKS[self.task].classes if self.task else ())
