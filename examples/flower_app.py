"""A Flower app that learns a line while one node attacks. Needs the extra `flower`.

`python flower_app.py` runs it in this process. docs/guide/flower.md runs it on a SuperLink.
"""

import numpy as np
from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

TRUE_WEIGHTS = np.array([2.0, -1.0])
client = ClientApp()
server = ServerApp()


@client.train()
def train(message, context):
    node = context.node_config["partition-id"]
    weights = message.content["arrays"]["weights"].numpy()
    x = np.random.default_rng(node).normal(size=(500, 2))
    update = x.T @ (x @ TRUE_WEIGHTS - x @ weights) / len(x)
    arrays, examples = {"weights": Array(weights + update)}, len(x)
    if node == 0:  # The attacker pulls the other way, inflates its count, and then sends rubbish.
        arrays, examples = {"weights": Array(weights - 100 * update)}, 10**9
        if message.content["config"]["server-round"] % 2 == 0:
            arrays["weights"].data = b"not an array"
    reply = {"arrays": ArrayRecord(arrays), "metrics": MetricRecord({"num-examples": examples})}
    return Message(RecordDict(reply), reply_to=message)


@server.main()
def main(grid, context):
    from fedsiege.flower import DefendedStrategy  # Here, so that nodes need no fedsiege.

    strategy = DefendedStrategy("multikrum", f=1, fraction_evaluate=0)
    result = strategy.start(grid, ArrayRecord({"weights": Array(np.zeros(2))}), num_rounds=2)
    print("learned", result.arrays["weights"].numpy().round(1).tolist())
    print("nodes rejected per round", [len(nodes) for nodes in strategy.rejected.values()])


class ThisProcess:
    """Stands in for a SuperLink with five SuperNodes."""

    def get_node_ids(self):
        return range(5)

    def send_and_receive(self, messages, timeout):
        def context(node):
            return Context(1, node, {"partition-id": node}, RecordDict(), {})

        return [client(message, context(message.metadata.dst_node_id)) for message in messages]


if __name__ == "__main__":
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    main(ThisProcess(), None)
