"""Where checkpoints are measured: here, one at a time, or across a Ray cluster."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from contextvars import copy_context
from dataclasses import replace
from pathlib import Path
from threading import Event

from headsmith.errors import MachineFault
from headsmith.models.hub import NoWeights
from headsmith.progress import listening
from headsmith.results.timeline import Point
from headsmith.sweeps.cluster import Cluster, on_a_worker
from headsmith.sweeps.measuring import RunSettings, fetch_and_measure, gap, measure
from headsmith.sweeps.sources import Checkpoint

Finish = Callable[[Point], None]  # is given each checkpoint's figures, in any order
Runner = Callable[[Sequence[Checkpoint], RunSettings, Finish], None]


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


def on_ray(cluster: Cluster) -> Runner:
    def run(checkpoints: Sequence[Checkpoint], settings: RunSettings, finish: Finish) -> None:
        def stop_at_a_fault(_: Checkpoint, result: Point | MachineFault) -> None:
            if isinstance(result, MachineFault):
                raise result
            finish(result)

        sizes = dict.fromkeys(checkpoints, settings.lineage.size)
        settings = replace(settings, device=on_a_worker(settings.device))
        cluster.run(fetch_and_measure, sizes, settings, stop_at_a_fault)

    return run
