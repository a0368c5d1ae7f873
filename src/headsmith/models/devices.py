"""Choosing a device, and whether a model fits on it."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch

from headsmith.errors import HeadsmithError, MachineFault

_MEMBERSHIPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_USABLE = 0.85  # of free memory, for weights; the rest is for activations


def choose_device(name: str | None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True)
    if name in (None, "auto"):
        return best if best is not None and best.type in ("cuda", "mps") else torch.device("cpu")
    try:
        device = torch.device(str(name))
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda", "mps"):
        raise HeadsmithError(f"--device is {name!r}, but must be cpu, cuda, cuda:N or mps.")
    if device.type != "cpu" and (
        best is None
        or best.type != device.type
        or (device.index or 0) >= torch.accelerator.device_count()
    ):
        raise MachineFault(f"PyTorch finds no {name} device on this machine. Use --device cpu.")
    return device


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory()
    return max(0, min([psutil.virtual_memory().available, *_container_room(), *_address_room()]))


def _container_room() -> Iterator[int]:
    """psutil sees only the whole machine."""
    for limit, usage, prefix in _limited_groups(_MEMBERSHIPS, _GROUPS):
        with suppress(OSError, ValueError):
            lines = limit.with_name("memory.stat").read_text().splitlines()
            stat = dict(map(str.split, lines))
            files = sum(int(stat.get(f"{prefix}{a}_file", 0)) for a in ("active", "inactive"))
            yield int(limit.read_text()) - int(usage.read_text()) + files  # they can be dropped


@cache
def _limited_groups(memberships: Path, groups: Path) -> list[tuple[Path, Path, str]]:
    """Of each control group that limits this process: two files, and its statistics' prefix."""
    found = []
    lines = memberships.read_text().splitlines() if memberships.exists() else []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if not controllers:  # version 2
            root, limit, usage, prefix = groups, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            root, prefix = groups / "memory", "total_"
            limit, usage = "memory.limit_in_bytes", "memory.usage_in_bytes"
        else:
            continue
        own = Path(path.lstrip("/"))
        for group in (root / part for part in (own, *own.parents)):
            with suppress(OSError, ValueError):  # not mounted here, or the limit reads "max"
                if int((group / limit).read_text()) < psutil.virtual_memory().total:
                    found.append((group / limit, group / usage, prefix))
    return found


def _address_room() -> Iterator[int]:
    """Under `ulimit -v`."""
    if hasattr(psutil, "RLIMIT_AS"):
        process = psutil.Process()
        if (limit := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def _fits(needed: int, places: Sequence[torch.device]) -> bool:
    if needed > _USABLE * sum(map(free_memory, places)):
        gc.collect()  # accelerate's hooks tie a spread model in cycles, which outlive its use
    return needed <= _USABLE * sum(map(free_memory, places))


def placement(name: str, needed: int, device: torch.device) -> dict[str, Any]:
    """Extra arguments for `from_pretrained`: none if one device is enough, else a device map."""
    if _fits(needed, [device]):
        return {}
    spread = device.type == "cuda" and device.index is None
    cards = [torch.device("cuda", i) for i in range(torch.cuda.device_count())] if spread else []
    require_room(name, needed, cards or [device])
    room = {card.index: int(_USABLE * free_memory(card)) for card in cards}
    return {"device_map": "balanced", "max_memory": room} if room else {}


def require_room(name: str, needed: int, places: Sequence[torch.device]) -> None:
    if not _fits(needed, places):
        free = sum(map(free_memory, places))
        raise MachineFault(
            f"{name} needs {needed / 1e9:.1f} GB for its weights and more to run, but there are "
            f"{free / 1e9:.1f} GB free on {', '.join(map(str, places))}. Use a smaller model, "
            "another --device, or --dtype bfloat16."
        )


def reuse_freed_memory() -> None:
    """glibc returns freed memory to the system until a block this large has been freed once.

    Asking for it again in every layer takes up to a tenth of a pass.
    """
    torch.empty(31 << 20, dtype=torch.uint8, device="cpu")
