"""The ServerApp."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp
from flwr.serverapp.strategy import FedAvg

from stripes_app import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    strategy = FedAvg(
        fraction_evaluate=0.0,
        min_train_nodes=config["nodes"],
    )
    result = strategy.start(grid, ArrayRecord(task.initial_model(config["seed"])), config["rounds"])
    inputs, truth = task.server_data(config["seed"], "test")
    predicted = task.predict(result.arrays, inputs)
    misled = predicted[truth == config["source"]] == config["target"]
    print(f"Accuracy {(predicted == truth).mean():.1%}, ASR {misled.mean():.1%}")
