"""Keep the libraries' progress bars and warnings off the screen, and put their settings back."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from transformers.utils import logging as transformers_logging


@contextmanager
def quiet() -> Iterator[None]:
    with ExitStack() as restore, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for logger in map(logging.getLogger, ("transformers", "huggingface_hub")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        if transformers_logging.is_progress_bar_enabled():
            transformers_logging.disable_progress_bar()  # the Hub's too
            restore.callback(transformers_logging.enable_progress_bar)
        yield
