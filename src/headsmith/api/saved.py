"""Results that were saved earlier."""

from headsmith.api.outputs import Outputs
from headsmith.errors import HeadsmithError, first_line
from headsmith.files import PathLike
from headsmith.results.base import Result
from headsmith.results.find import Finding
from headsmith.results.reading import read

__all__ = ["read", "report", "saved_circuit"]


def report(
    result: PathLike | Result, *, html: PathLike | None = None, force: bool = False
) -> Result:
    """Draw a result again, with no model."""
    outputs = Outputs(None, html, force, result)
    if isinstance(result, Result):
        return outputs.write(result)
    saved = read(result)
    try:  # each field can be valid while they disagree with one another
        str(saved), saved.to_json()
        return outputs.write(saved)
    except (HeadsmithError, OSError):
        raise
    except Exception as error:
        raise HeadsmithError(
            f"{result} is damaged: its fields disagree ({type(error).__name__}: "
            f"{first_line(error)}). Run the command again to replace it."
        ) from error


def saved_circuit(circuit: PathLike | Result | None) -> Finding | None:
    found = circuit if circuit is None or isinstance(circuit, Result) else read(circuit)
    if found is None or isinstance(found, Finding):
        return found
    raise HeadsmithError(f"--circuit is a result of {found.kind}. Give one saved by `find --save`.")
