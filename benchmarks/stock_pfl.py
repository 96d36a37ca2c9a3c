"""A peer of `defend simulate`: federated averaging in Apple's pfl, in a process of its own."""

import itertools
import sys

import torch
from pfl.aggregate.simulate import SimulatedBackend
from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
from pfl.callback.base import TrainingProcessCallback
from pfl.data.dataset import Dataset
from pfl.data.federated_dataset import FederatedDataset
from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
from pfl.metrics import Metrics
from pfl.model.pytorch import PyTorchModel

from benchmarks.stock_task import task


class Test(TrainingProcessCallback):
    def after_central_iteration(self, *_: object, **__: object) -> tuple[bool, Metrics]:
        task().record_round()
        task().net.train()
        return False, Metrics()


def client(index: int) -> Dataset:
    images, labels = task().client(index)
    order = torch.randperm(len(labels))  # pfl takes batches in the order given
    return Dataset((images[order], labels[order]), user_id=str(index))


def main() -> None:
    torch.set_num_threads(int(sys.argv[2]))
    net, cohorts = task().net.train(), task().plan["cohorts"]
    net.metrics = lambda *_, **__: {}  # no client evaluates, as in ours
    settings, turns = net.settings, itertools.cycle(itertools.chain(*cohorts))
    model = PyTorchModel(
        net, lambda *_, **__: net.optimiser(), torch.optim.SGD(net.parameters(), 1)
    )
    FederatedAveraging().run(
        NNAlgorithmParams(len(cohorts), len(cohorts) + 1, len(cohorts[0]), val_cohort_size=0),
        SimulatedBackend(FederatedDataset(client, lambda: next(turns)), None),
        model,
        NNTrainHyperParams(
            local_num_epochs=settings.epochs,
            local_learning_rate=settings.learning_rate,
            local_batch_size=settings.batch_size,
        ),
        NNEvalHyperParams(local_batch_size=None),
        [Test()],
        send_metrics_to_platform=False,
    )
