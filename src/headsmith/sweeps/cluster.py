"""Tasks across a Ray cluster."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from headsmith.errors import HeadsmithError, MachineFault

_PATIENCE = 10  # seconds
_RETRIES = 5  # of a task whose worker or node is lost
_FOR_A_TASK = 1_500_000_000  # bytes for the libraries and the activations


def task_needs(size: int, device: str, nodes: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    """What a task on weights of this size asks Ray for, given each node's resources."""
    with_gpu = [node for node in nodes if node.get("GPU")] if device in ("auto", "cuda") else []
    if device == "cuda" and not with_gpu:
        raise MachineFault("The Ray cluster has no GPU. Use --device cpu.")
    # Ray would wait for ever for a larger node. On the largest, a task that cannot fit says so.
    largest = max(node.get("memory", 0) for node in with_gpu or nodes)
    return {"num_gpus": int(bool(with_gpu)), "memory": min(_FOR_A_TASK + size, int(largest))}


def on_a_worker(device: str | None) -> str:
    """Ray shows a task only the card that it was given, and that as number 0."""
    return device.partition(":")[0] if device else "auto"


class Cluster:
    def __init__(self, ray: Any) -> None:
        self.ray = ray

    def run(
        self,
        function: Callable[[Any, Any], Any],
        sizes: Mapping[Any, int],
        settings: Any,
        finish: Callable[[Any, Any], None],
    ) -> None:
        """`function(job, settings)` for each job in `sizes`, the bytes of its weights.

        `finish` gets each job with its result, or with a `MachineFault` if its task failed.
        """
        ray, shared, jobs = self.ray, self.ray.put(settings), {}
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        task = ray.remote(max_retries=_RETRIES)(function)
        try:
            for job, size in sizes.items():
                needs = task_needs(size, settings.device, nodes)
                jobs[task.options(**needs).remote(job, shared)] = job
            while jobs:
                (done,), _ = ray.wait(list(jobs))
                try:
                    result = ray.get(done)
                except ray.exceptions.RayError as error:
                    cause = getattr(error, "cause", error)
                    result = MachineFault(f"A task failed on the Ray cluster: {cause}")
                finish(jobs.pop(done), result)
        finally:
            for reference in jobs:
                ray.cancel(reference)


@contextmanager
def joined(address: str) -> Iterator[Cluster]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise HeadsmithError(
            "--ray needs Ray. Install the extra: pip install 'headsmith[ray]'."
        ) from error

    with ExitStack() as stack:
        if not ray.is_initialized():  # a caller's own connection is used, and left open
            if address == "local":
                raise HeadsmithError(
                    "--ray joins a cluster, and starts none. Run `ray start --head`, and "
                    "give its address."
                )
            try:
                if place := re.fullmatch(r"(?:ray://)?([\w.-]+):(\d+)", address):
                    # Ray itself would keep trying for many minutes.
                    socket.create_connection((place[1], int(place[2])), _PATIENCE).close()
                ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, OverflowError, ValueError) as error:
                raise HeadsmithError(
                    f"No Ray cluster answers at {address} ({error}). Check --ray."
                ) from error
            stack.callback(ray.shutdown)
        yield Cluster(ray)
