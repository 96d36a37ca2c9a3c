"""Settings of local training, and the base of all settings.

Each setting is declared once, here or in a subclass. The command line, config files, Flower's
run config and the reference page all follow from these declarations.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


def _split_commas(value: Any) -> Any:
    if isinstance(value, str):
        return [part.strip() for part in value.split(",") if part.strip()]
    return value


Names = Annotated[tuple[str, ...], BeforeValidator(_split_commas)]


class Settings(BaseModel):
    """Frozen settings that refuse unknown names and values that are not finite."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class TrainingSettings(Settings):
    """The model, and how a client trains it. The defaults are the paper's Table 1."""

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
    epochs: int = Field(3, ge=1, description="Local epochs in a round.")
    learning_rate: float = Field(0.03, gt=0, description="Learning rate of SGD.")
    momentum: float = Field(0.5, ge=0, lt=1, description="Momentum of SGD.")
    batch_size: int = Field(64, ge=2, description="Images in a batch.")
    device: Literal["auto", "cpu", "cuda"] = Field(
        "auto", description="Where to train; auto takes CUDA if there is one."
    )
    precision: Literal["auto", "float32"] = Field(
        "auto", description="auto computes in 16 bits where the model and hardware gain from it."
    )

    @property
    def side(self) -> int:
        """The side of an image in pixels."""
        return self.image_size or (32 if self.model == "tiny_cnn" else 224)
