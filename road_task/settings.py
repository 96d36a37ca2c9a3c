"""Settings of local training, and the base of all settings.

Each setting is declared once, here or in a subclass. The command line, config files, Flower's
run config and the reference page all follow from these declarations.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class Settings(BaseModel):
    """Frozen settings that refuse unknown names and values that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


PAPER_SGD = {"epochs": 3, "learning_rate": 0.03, "momentum": 0.5, "batch_size": 64}
"""The paper's Table 1, which also suits head training."""
RECIPE_FIELDS = tuple(PAPER_SGD)
SCRATCH_LEARNING_RATE = 0.1


class TrainingSettings(Settings):
    """The model, and how a client trains it."""

    model: str = Field(
        "resnet18", description="resnet18, efficientnet_b1, deit_tiny, tiny_cnn or a timm name."
    )
    weights: str = Field(
        "pretrained", description="Initial backbone: pretrained, random, or a checkpoint file."
    )
    train: Literal["full", "head"] = Field(
        "full", description="Train every layer, or the output layer on cached features."
    )
    image_size: int | None = Field(
        None, ge=16, le=1024, description="Side of an image in pixels: 224, or 32 for tiny_cnn."
    )
    recipe: Literal["finetune", "paper"] = Field(
        "finetune",
        description="How every layer is trained: with fixed BatchNorm statistics, bounded steps "
        "and mirrored images, or by the paper's plain SGD.",
    )
    epochs: int = Field(3, ge=1, description="Local epochs in a round.")
    learning_rate: float = Field(
        0.01,
        gt=0,
        description="Learning rate of SGD; in fine-tuning, the backbone's. Unset, it is 0.1 from "
        "random weights, and 0.03 with the paper's recipe or in head training.",
    )
    momentum: float = Field(0.5, ge=0, lt=1, description="Momentum of SGD.")
    batch_size: int = Field(
        16,
        ge=2,
        description="Images in a batch. Unset, it is 64 with the paper's recipe or in head "
        "training.",
    )
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to train; auto takes CUDA if there is one."
    )
    precision: Literal["auto", "float32"] = Field(
        "auto", description="auto computes in 16 bits where the model and hardware gain from it."
    )

    @model_validator(mode="after")
    def _apply_recipe(self) -> Self:
        unset = self.recipe_defaults.keys() - self.model_fields_set
        vars(self).update({name: self.recipe_defaults[name] for name in unset})
        return self

    @property
    def recipe_defaults(self) -> dict[str, Any]:
        """The values that SGD's settings have where they are not given."""
        if self.recipe == "paper" or self.train == "head":
            return PAPER_SGD
        usual = {name: TrainingSettings.model_fields[name].default for name in RECIPE_FIELDS}
        return usual | {"learning_rate": SCRATCH_LEARNING_RATE} if self.from_scratch else usual

    @property
    def from_scratch(self) -> bool:
        """Whether the backbone starts from random weights. `tiny_cnn` has no pretrained ones."""
        return self.weights == "random" or (self.model, self.weights) == ("tiny_cnn", "pretrained")

    @property
    def side(self) -> int:
        """The side of an image in pixels."""
        return self.image_size or (32 if self.model == "tiny_cnn" else 224)
