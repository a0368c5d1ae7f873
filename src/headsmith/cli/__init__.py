"""The command line: it parses and prints, and `api` does the rest."""

import gc
import io
import signal
import sys

from headsmith.cli.commands import application


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing torch makes a million lasting objects. Sweeping them, then and on exit, takes a
    # second.
    gc.set_threshold(200_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that scratch files are removed
    try:
        application(sys.argv[1:3])(prog_name="headsmith")
    finally:
        gc.freeze()
