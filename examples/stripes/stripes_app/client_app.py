"""The ClientApp, which knows nothing of the server's strategy."""

import numpy as np
from flwr.app import ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp

from stripes_app import task

app = ClientApp()


@app.train()
def train(message: Message, context: Context) -> Message:
    config, node = context.run_config, int(context.node_config["partition-id"])
    images, labels = task.node_data(config["seed"], node)
    if node < config["liars"]:
        labels = np.where(labels == config["source"], config["target"], labels)
    model = message.content["arrays"].to_torch_state_dict()
    model = task.train(model, (images, labels), seed=message.content["config"]["server-round"])
    reply = {"arrays": ArrayRecord(model), "metrics": MetricRecord({"num-examples": len(labels)})}
    return Message(RecordDict(reply), reply_to=message)
