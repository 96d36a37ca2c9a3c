"""Opening a MODEL argument, which may name a model file or a run folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from road_task.model_file import Card, Forward, open_model
from server.store import RunFolder


def open_model_or_run(path: Path) -> tuple[Card, Forward]:
    """The model of a file, or the one that `defend export` would write for a run."""
    if not path.is_dir():
        return open_model(path)
    folder = RunFolder(path)
    weights, frozen = folder.weights()
    from road_task.export import export

    with TemporaryDirectory() as scratch:
        file = Path(scratch, "model.safetensors")
        export(folder.training, folder.classes, weights, frozen, file)
        return open_model(file)
