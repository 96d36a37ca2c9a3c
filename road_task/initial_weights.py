"""Loading a backbone from a user's file: every array of it, or none."""

import inspect
import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from torch import nn

from road_task.errors import TaskError
from road_task.model_file import read_weights
from road_task.models import Classifier
from road_task.settings import TrainingSettings
from road_task.weights import PIXEL_MEAN, PIXEL_STD, Weights, weights_sha256

State = dict[str, torch.Tensor]
_COUNTER = "num_batches_tracked"  # older checkpoints lack it, and nothing reads it
_PIXELS = PIXEL_MEAN, PIXEL_STD


def initial_network(settings: TrainingSettings, classes: int) -> Classifier:
    """A network whose backbone has the weights that `settings` name."""
    net = Classifier(settings, classes, pretrained=settings.weights == "pretrained")
    if settings.weights not in ("pretrained", "random"):
        net.set_weights(load_backbone(net.backbone, net.name, settings.weights))
    return net


def weights_file(source: str) -> Path:
    """The file that `--weights` names. A folder is a finished run, or a download from a hub."""
    path = Path(source)
    for file in path, path / "backbone.safetensors", path / "model.safetensors":
        if file.is_file():
            return file
    if (path / "run.json").exists():
        raise TaskError(f"{source} has not finished; continue from it with --from")
    raise TaskError(f"weights must be pretrained, random or a file, and {source} is none")


def load_backbone(backbone: nn.Module, model: str, source: str) -> Weights:
    """Fill `backbone` from `source`. Returns the normalisation of pixels, if the file has one."""
    path = weights_file(source)
    try:
        state, pixels = _read(path, model)
    except TaskError:
        raise
    except Exception as error:  # each reader raises types of its own
        raise TaskError(f"cannot read weights from {path}: {str(error)[:300]}") from error
    own = backbone.state_dict()
    prefix = _prefix(state, own, path)
    state = {n.removeprefix(prefix): value for n, value in state.items() if n.startswith(prefix)}
    if _misfits(state, backbone):
        state = _converted(state, backbone)
    if problems := _misfits(state, backbone):
        raise TaskError(f"{path} does not fit {model}: {'; '.join(problems)}")
    if broken := [name for name in own if name in state and not state[name].isfinite().all()]:
        raise TaskError(f"{path} has values that are not finite: {_some(broken)}")
    backbone.load_state_dict({name: state.get(name, value) for name, value in own.items()})
    return pixels


def _read(path: Path, model: str) -> tuple[State, Weights]:
    if path.suffix.lower() not in (".safetensors", ".onnx"):
        from timm.models import load_state_dict

        return _flattened(load_state_dict(str(path), weights_only=True)), _hub_pixels(path)
    if path.suffix.lower() == ".onnx" or _is_export(path):
        card, weights = read_weights(path)
        if card.model.partition(".")[0] != model.partition(".")[0]:
            raise TaskError(f"{path} holds {card.model}, not {model}; give --model {card.model}")
        return {name: torch.tensor(a) for name, a in weights.items()}, card.pixel_statistics
    state = load_file(path)
    recorded = _recorded_hash(path)
    if recorded and recorded != weights_sha256({name: t.numpy() for name, t in state.items()}):
        raise TaskError(f"{path} is damaged: it does not match its recorded hash")
    own = {name: state.pop(name).float().numpy().reshape(3) for name in _PIXELS if name in state}
    return state, own or _hub_pixels(path)


def _flattened(checkpoint: Mapping[Any, Any], prefix: str = "") -> State:
    """The tensors in nested dictionaries, with the outer keys as prefixes."""
    state: State = {}
    for key, value in checkpoint.items():
        if isinstance(value, Mapping):
            state |= _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, torch.Tensor):
            state[f"{prefix}{key}"] = value
    return state


def _metadata(path: Path) -> dict[str, str]:
    with safe_open(path, "numpy") as file:
        return file.metadata() or {}


def _is_export(path: Path) -> bool:
    # Either key will do, so that damage to one does not switch the check off.
    return bool(_metadata(path).keys() & {"defend_format", "model_sha256"})


def _recorded_hash(path: Path) -> str | None:
    """The hash of the weights, if they are part of a run folder."""
    if not path.with_name("run.json").exists():
        return None
    if path.name == "backbone.safetensors":
        return _metadata(path)["sha256"]
    if path.name == "model.safetensors" and path.with_name("summary.json").exists():
        return json.loads(path.with_name("summary.json").read_bytes())["model_sha256"]
    if path.name in ("model.safetensors", "checkpoint.safetensors"):
        raise TaskError(f"to continue from the run in {path.parent}, give that folder to --from")
    return None


def _hub_pixels(path: Path) -> Weights:
    """The normalisation in the config.json that timm publishes beside a model."""
    config = path.with_name("config.json")
    if not config.is_file() or b'"pretrained_cfg"' not in config.read_bytes():
        return {}
    values = json.loads(config.read_bytes())["pretrained_cfg"]
    mean, std = (255 * np.array(values[key], np.float32).reshape(3) for key in ("mean", "std"))
    return {PIXEL_MEAN: mean, PIXEL_STD: std}


def _prefix(names: Iterable[str], own: Collection[str], path: Path) -> str:
    """What a wrapper put before the names, such as `module.` or `model.backbone.`."""
    starts = (
        (name, at) for name in names for at in range(len(name)) if not at or name[at - 1] in "./"
    )
    votes = Counter(name[:at] for name, at in starts if name[at:] in own)
    best = [prefix for prefix, count in votes.items() if count == max(votes.values())]
    if len(best) > 1 and 2 * max(votes.values()) > len(own):
        raise TaskError(f"{path} holds several models, under {_some(best)}; save one alone")
    return best[0] if len(best) == 1 else ""


def _converted(state: State, backbone: nn.Module) -> State:
    """Apply timm's own conversion: other authors' names, and positions for another image size."""
    convert = getattr(inspect.getmodule(backbone), "checkpoint_filter_fn", None)
    try:
        return convert(dict(state), backbone) if convert else state
    except Exception:  # it expects weights that fit, and the caller says which do not
        return state


def _misfits(state: State, backbone: nn.Module) -> list[str]:
    own = backbone.state_dict()
    classifier = vars(backbone).get("pretrained_cfg", {}).get("classifier") or ()
    layers = ["head", *([classifier] if isinstance(classifier, str) else classifier)]
    replaced = tuple(f"{layer}." for layer in layers)
    kinds = {
        "missing": [n for n in own if n not in state and not n.endswith(_COUNTER)],
        "unexpected": [n for n in state if n not in own and not n.startswith(replaced)],
        "of another shape": [n for n in own if n in state and state[n].shape != own[n].shape],
    }
    return [f"{len(names)} {kind} ({_some(names)})" for kind, names in kinds.items() if names]


def _some(names: list[str]) -> str:
    return ", ".join(map(repr, names[:3])) + ", ..." * (len(names) > 3)
