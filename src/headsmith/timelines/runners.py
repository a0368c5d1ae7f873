"""Where checkpoints are measured: here, one at a time, or across a Ray cluster."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

from headsmith.errors import HeadsmithError
from headsmith.models.hub import NoWeights
from headsmith.results.timeline import Point
from headsmith.timelines.measuring import Yardstick, fetch_and_measure, gap, measure
from headsmith.timelines.sources import Checkpoint

Runner = Callable[[Sequence[Checkpoint], Yardstick], Iterator[Point]]  # in any order
_PATIENCE = 10  # seconds
_RETRIES = 5  # of a task whose worker or node is lost


def in_process(scratch: Path | None) -> Runner:
    """The next download overlaps the analysis, so at most two checkpoints are on disk."""

    def run(checkpoints: Sequence[Checkpoint], yardstick: Yardstick) -> Iterator[Point]:
        with ExitStack() as even, ExitStack() as odd, ThreadPoolExecutor(1) as downloads:
            holders = (even, odd)

            def fetch(n: int) -> Path | None:
                if n == len(checkpoints):
                    return None
                return holders[n % 2].enter_context(checkpoints[n].fetched(scratch))

            coming = downloads.submit(fetch, 0)
            for n, checkpoint in enumerate(checkpoints):
                arrived, coming = coming, downloads.submit(fetch, n + 1)
                try:
                    folder = arrived.result()
                    assert folder is not None
                    point = measure(checkpoint, folder, yardstick)
                except NoWeights as error:
                    point = gap(checkpoint, error)
                holders[n % 2].close()
                yield point

    return run


@contextmanager
def on_ray(address: str) -> Iterator[Runner]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise HeadsmithError(
            "--ray needs Ray. Install the extra: pip install 'headsmith[ray]'."
        ) from error

    def run(checkpoints: Sequence[Checkpoint], yardstick: Yardstick) -> Iterator[Point]:
        gpus = int(yardstick.device != "cpu" and ray.cluster_resources().get("GPU", 0) > 0)
        task = ray.remote(num_gpus=gpus, max_retries=_RETRIES)(fetch_and_measure)
        shared = ray.put(yardstick)
        waiting = [task.remote(checkpoint, shared) for checkpoint in checkpoints]
        try:
            while waiting:
                (done,), waiting = ray.wait(waiting)
                yield ray.get(done)
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            raise HeadsmithError(f"A task failed on the Ray cluster: {cause}") from error
        finally:
            for reference in waiting:
                ray.cancel(reference)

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
        yield run
