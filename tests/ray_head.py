"""Run a Ray cluster on loopback until standard input closes. Prints its address."""

import sys

import ray
from ray._private.node import Node

# Even with the dashboard and usage statistics off, this process asks clouds' metadata addresses
# which cloud it is in. Tasks have no need of it.
assert hasattr(Node, "start_api_server")
Node.start_api_server = lambda *_, **__: None

context = ray.init(
    "local",
    num_cpus=1,
    num_gpus=0,
    resources={"TPU": 0},
    include_dashboard=False,
    object_store_memory=100_000_000,
    _node_ip_address="127.0.0.1",
)
print("address", context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
