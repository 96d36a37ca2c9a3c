"""Opening a MODEL argument, which may name a model file or a run folder."""

from pathlib import Path
from tempfile import TemporaryDirectory

from client.signature import check_signature
from road_task.model_file import Card, Forward, open_model


def open_model_or_run(path: Path) -> tuple[Card, Forward]:
    """The model of a file, or the one that `defend export` would write for a run."""
    if not path.is_dir():
        check_signature(path)
        return open_model(path)
    from road_task.export import export
    from server.store import RunFolder

    folder = RunFolder(path)
    with TemporaryDirectory() as scratch:
        file = Path(scratch, "model.safetensors")
        export(folder.training, folder.classes, *folder.weights(), file)
        return open_model(file)
