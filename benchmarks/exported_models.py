"""Size, inference time and memory of exported models, and what int8 gains and loses."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file

from benchmarks.measure import MODELS, Bench, Result, defend, in_turn
from road_task import int8 as quantisation
from road_task.data.load import load
from road_task.data.settings import DataSettings
from road_task.errors import TaskError
from road_task.export import export, export_int8
from road_task.learner import make_learner
from road_task.model_file import open_model
from road_task.models import Classifier
from road_task.settings import TrainingSettings

FRAME_MS, FASTER = 100, 2

# A process of its own, without torch, as in a car. Linux's ru_maxrss would count its parent.
MEASURE = """
import json, re, statistics, sys, time
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(sys.argv[1], options)
image = numpy.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype="u1")
times = []
for _ in range(110):
    started = time.process_time()
    session.run(None, {"images": image})
    times.append(time.process_time() - started)
peak = int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([1000 * statistics.median(times[10:]), peak / 1024]))
"""


def _on_one_core(path: Path) -> tuple[float, float]:
    """Milliseconds for an image, and the peak of memory in MiB."""
    return tuple(json.loads(subprocess.check_output([sys.executable, "-c", MEASURE, path])))


def sizes(bench: Bench) -> Iterator[Result]:
    """Against a camera's ten frames a second. No figure depends on the values of the weights."""
    for model in bench.size(MODELS, ["tiny_cnn"]):
        settings, path = TrainingSettings(model=model, image_size=224), bench.folder / "model.onnx"
        export(settings, "abcdef", Classifier(settings, 6).get_weights(), {}, path)
        time, memory = _on_one_core(path)
        detail = f"{path.stat().st_size / 2**20:.1f} MiB; {time:.1f} ms; {memory:.0f} MiB of memory"
        yield Result(f"export of {model}", FRAME_MS / time, 1, detail)


def int8(bench: Bench) -> Iterator[Result]:
    """An output layer is trained on RSCD. Ranges come from validation images, recall from test."""
    data = load(DataSettings(data=bench.rscd(), task="friction"), 224, seed=0)
    exact, small = bench.folder / "float32.onnx", bench.folder / "int8.onnx"
    for model in bench.size(MODELS, ["tiny_cnn"]):
        settings = TrainingSettings(model=model, image_size=224, train="head", epochs=20)
        learner = make_learner(settings, len(data.classes))
        head = learner.train(learner.initial(0), learner.prepare(data.train.take(slice(400))), 0)
        parts = settings, data.classes, head, load_file(learner.backbone)
        export(*parts, exact)
        try:
            export_int8(*parts, small, data.validation)
            forwards = (open_model(path)[1] for path in (exact, small))
            recalls = quantisation.compare(*forwards, data.classes, data.test)
        except TaskError as refusal:
            yield Result(f"int8 {model}", 0, FASTER, str(refusal))
            continue
        loss = max(recall.float32 - recall.int8 for recall in recalls)
        (theirs, _), (ours, _) = _on_one_core(exact), _on_one_core(small)
        detail = f"{ours:.1f} ms against {theirs:.1f} ms; {small.stat().st_size / 2**20:.1f} MiB"
        yield Result(f"int8 {model}", theirs / ours, FASTER, detail)
        detail = "; ".join(f"{r.name} {r.int8:.1%} against {r.float32:.1%}" for r in recalls)
        yield Result(f"int8 {model}, recall", 1 + quantisation.MOST_LOSS - loss, 1, detail)
        images = bench.rscd() / "test_50k"
        turns = (partial(defend, "predict", path, images) for path in (exact, small))
        (theirs, _), (ours, _) = in_turn(1, *turns)
        detail = f"{ours:.1f} s against {theirs:.1f} s for the test images"
        yield Result(f"int8 {model}, predict", theirs / ours, FASTER, detail)
