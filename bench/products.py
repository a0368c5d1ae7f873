"""A job's matrix products: counted as it runs, and then timed alone in each library.

python -m bench.products ARGUMENTS…      the command, with its products printed as the last line
"""

import gc
import json
import time
from collections import Counter
from contextlib import contextmanager


@contextmanager
def counting():
    """By (rows, in, out, is the weight stored out × in)."""
    from headsmith.models import products

    shapes, multiply = Counter(), products._multiply

    def counted(x, weight, bias):
        shapes[x.shape[:-1].numel(), *reversed(weight.shape), weight.is_contiguous()] += 1
        return multiply(x, weight, bias)

    products._multiply = counted
    try:
        yield shapes
    finally:
        products._multiply = multiply


def _best_times(rows, width, out, contiguous, device, turns):
    """By torch's default library, by oneDNN, and by the one that headsmith chooses."""
    import torch

    from headsmith.models import devices, products

    devices.reuse_freed_memory()
    x, weight = torch.randn(rows, width, device=device), torch.randn(out, width, device=device)
    weight = weight if contiguous else weight.T.contiguous().T

    def best(multiply):
        times = []
        for _ in range(turns):
            start = time.perf_counter()
            multiply()[0, 0].item()
            times.append(time.perf_counter() - start)
        return min(times)

    default = best(lambda: x @ weight.T)
    if device != "cpu" or not torch.backends.mkldnn.is_available():
        return default, default, default
    onednn = best(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    chosen = products.uses_onednn(x.device) and rows * width * out >= products._LARGE
    return default, onednn, onednn if chosen else default


def rates(device):
    """GFLOP/s of the default library and of oneDNN, on a large square."""
    return [2e-9 * 2048**3 / t for t in _best_times(2048, 2048, 2048, True, device, 9)[:2]]


def replay(shapes, device):
    """The seconds that these products take at the best exact rate, and that the library saves."""
    work = saved = 0
    for *shape, count in shapes:
        if size := 2e-9 * shape[0] * shape[1] * shape[2]:
            default, _, chosen = _best_times(*shape, device, 3)
            work, saved = work + count * size, saved + count * (default - chosen)
    return {"floor": work / max(rates(device)), "saved": saved}


def listed(shapes, turns=1):
    return [[*shape, count / turns] for shape, count in shapes.items()]


if __name__ == "__main__":
    from headsmith.cli import main

    gc.set_threshold(200_000)  # as the command does before it imports torch
    with counting() as seen:
        try:
            main()
        finally:
            print(json.dumps(listed(seen)))
