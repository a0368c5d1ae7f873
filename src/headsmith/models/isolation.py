"""The libraries' global settings: ours for the length of a call, and then the caller's again."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from transformers.utils import logging as transformers_logging


@contextmanager
def isolated() -> Iterator[None]:
    """Most of these belong to the whole process, so only one thread may be inside at a time."""
    with ExitStack() as restore:
        _silence(restore)
        _use_whole_float32(restore)
        restore.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        restore.enter_context(np.errstate(all="ignore"))
        restore.enter_context(plain_torch(torch.device("cpu")))
        yield


def plain_torch(device: torch.device) -> ExitStack:
    """The settings that each thread has for itself. New tensors are made on `device`."""
    stack = ExitStack()
    stack.enter_context(torch.inference_mode(False))
    stack.enter_context(torch.autocast(device.type, enabled=False))
    stack.enter_context(torch.no_grad())
    if device != torch.get_default_device():
        stack.enter_context(device)
    return stack


def _silence(restore: ExitStack) -> None:
    restore.enter_context(warnings.catch_warnings(action="ignore"))
    for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
        restore.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
    if transformers_logging.is_progress_bar_enabled():
        transformers_logging.disable_progress_bar()  # the Hub's too
        restore.callback(transformers_logging.enable_progress_bar)


def _use_whole_float32(restore: ExitStack) -> None:
    """TF32 or bfloat16 inside a float32 product moves Pythia's scores by hundredths."""
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    backends = [library.matmul for library in libraries]
    if all(backend.fp32_precision in ("none", "ieee") for backend in backends):
        return
    for backend in backends:
        restore.callback(_put_back, backend, backend.fp32_precision)
        backend.fp32_precision = "ieee"
    # torch has an older switch too, and raises errors while the two disagree.
    restore.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    torch.set_float32_matmul_precision("highest")


def _put_back(backend: Any, precision: str) -> None:
    backend.fp32_precision = "none"  # it may only have been following torch.backends' own
    if backend.fp32_precision != precision:
        backend.fp32_precision = precision
