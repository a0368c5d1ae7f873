"""Where checkpoints are measured: here, one at a time, or across a Ray cluster."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any

from headsmith.errors import HeadsmithError, MachineFault
from headsmith.models.hub import NoWeights
from headsmith.progress import listening
from headsmith.results.timeline import Point
from headsmith.timelines.measuring import RunSettings, fetch_and_measure, gap, measure
from headsmith.timelines.sources import Checkpoint

Finish = Callable[[Point], None]  # is given each checkpoint's figures, in any order
Runner = Callable[[Sequence[Checkpoint], RunSettings, Finish], None]
_PATIENCE = 10  # seconds
_RETRIES = 5  # of a task whose worker or node is lost
_FOR_A_TASK = 1_500_000_000  # bytes for the libraries and the activations


def in_process(scratch: Path | None) -> Runner:
    def run(checkpoints: Sequence[Checkpoint], settings: RunSettings, finish: Finish) -> None:
        if all(checkpoint.local for checkpoint in checkpoints):
            for checkpoint in checkpoints:
                finish(fetch_and_measure(checkpoint, settings))
        else:
            _while_downloading(checkpoints, settings, finish, scratch)

    return run


def _while_downloading(
    checkpoints: Sequence[Checkpoint], settings: RunSettings, finish: Finish, scratch: Path | None
) -> None:
    """Measure one checkpoint while the next arrives, so that at most two are on disk.

    The download has the main thread, since only there can Ctrl-C break one off.
    """
    abandoned = Event()

    def stop_if_abandoned(*_: object) -> None:
        if abandoned.is_set():
            raise CancelledError

    def work(checkpoint: Checkpoint, folder: Path) -> None:
        with listening(stop_if_abandoned):
            point = measure(checkpoint, folder, settings)
        finish(point)

    with ExitStack() as arriving, ExitStack() as in_use, ThreadPoolExecutor(1) as analysis:
        running = analysis.submit(lambda: None)
        try:
            for checkpoint in checkpoints:
                try:
                    with listening(lambda *_: None):
                        folder = arriving.enter_context(checkpoint.fetched(scratch))
                except NoWeights as error:
                    running.result()
                    finish(gap(checkpoint, error))
                    continue
                running.result()
                in_use.close()
                in_use.push(arriving.pop_all())
                running = analysis.submit(copy_context().run, work, checkpoint, folder)
            running.result()
        except KeyboardInterrupt:
            abandoned.set()
            raise


def task_needs(
    settings: RunSettings, nodes: Sequence[Mapping[str, float]]
) -> tuple[dict[str, Any], RunSettings]:
    """What a task asks Ray for, given each node's resources; and the settings for a worker."""
    kind = settings.device.partition(":")[0] if settings.device else "auto"
    with_gpu = [node for node in nodes if node.get("GPU")] if kind in ("auto", "cuda") else []
    if kind == "cuda" and not with_gpu:
        raise MachineFault("The Ray cluster has no GPU. Use --device cpu.")
    # Ray would wait for ever for a larger node. On the largest, a task that cannot fit says so.
    largest = max(node.get("memory", 0) for node in with_gpu or nodes)
    memory = min(_FOR_A_TASK + settings.lineage.size, int(largest))
    # Ray shows a task only the card that it was given, and that as number 0.
    return {"num_gpus": int(bool(with_gpu)), "memory": memory}, replace(settings, device=kind)


@contextmanager
def on_ray(address: str) -> Iterator[Runner]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError as error:
        raise HeadsmithError(
            "--ray needs Ray. Install the extra: pip install 'headsmith[ray]'."
        ) from error

    def run(checkpoints: Sequence[Checkpoint], settings: RunSettings, finish: Finish) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        needs, settings = task_needs(settings, nodes)
        task = ray.remote(**needs, max_retries=_RETRIES)(fetch_and_measure)
        shared = ray.put(settings)
        waiting = [task.remote(checkpoint, shared) for checkpoint in checkpoints]
        try:
            while waiting:
                (done,), waiting = ray.wait(waiting)
                finish(ray.get(done))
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
                    "--ray joins a cluster, and starts none. TrainingRun `ray start --head`, and "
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
