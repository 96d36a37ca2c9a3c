"""The ServerApp."""

from flwr.app import ArrayRecord, Context
from flwr.serverapp import Grid, ServerApp

from defend_strategy import Defend
from digits_app import task

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    pixels, labels = task.server_data(config["seed"], "validation")
    strategy = Defend(
        labels,
        lambda arrays: task.logits(list(arrays.values()), pixels),
        fraction_evaluate=0.0,
        min_train_nodes=config["nodes"],
    )
    result = strategy.start(grid, ArrayRecord(task.initial_model(config["seed"])), config["rounds"])
    inputs, truth = task.server_data(config["seed"], "test")
    predicted = task.predict(result.arrays, inputs)
    misled = predicted[truth == config["source"]] == config["target"]
    print(f"Accuracy {(predicted == truth).mean():.1%}, ASR {misled.mean():.1%}")
    print("Excluded nodes:", *sorted(strategy.blacklist))
