"""Open a saved result of any kind."""

import json
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from headsmith.errors import HeadsmithError
from headsmith.files import PathLike
from headsmith.results.ablation import Ablation
from headsmith.results.base import FORMAT, Result
from headsmith.results.build import Build
from headsmith.results.comparison import Comparison
from headsmith.results.find import Finding
from headsmith.results.graft import Graft
from headsmith.results.model_trace import ModelTrace
from headsmith.results.scan import Scan
from headsmith.results.timeline import Timeline
from headsmith.results.trace import ToyFile, Trace
from headsmith.results.train import Training

KINDS: dict[str, type[Result]] = {
    kind.model_fields["kind"].default: kind
    for kind in (
        Trace,
        Scan,
        Ablation,
        Finding,
        Build,
        Graft,
        Training,
        Timeline,
        ToyFile,
        Comparison,
    )
}


def _current(document: dict[str, Any]) -> dict[str, Any]:
    """Format 1 keeps every figure, and its copy scores are labelled with what they measured."""
    if document["format"] == FORMAT:
        return document
    document["format"] = FORMAT
    if document["kind"] in ("find", "timeline"):
        document.get("likeness", document)["copy_among"] = "probe tokens"
    for inner in (*document.get("more_examples", ()), *filter(None, [document.get("toy")])):
        _current(inner)
    if excerpt := document.get("excerpt"):  # its two heads' dimensions went without saying
        axes = [[f"#{position}" for position in excerpt["positions"]], excerpt["words"]]
        for depth, head in enumerate(excerpt["layers"], start=1):
            head |= {"layer": depth, "axes": axes[depth - 1]}
        for block in excerpt["weights"]:
            block["axes"] = axes[block["block"] != "where_i_am"]
    return document


def read(path: PathLike) -> Result:
    """The result that `--save` or `.save()` wrote to `path`."""
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except OSError as error:
        raise HeadsmithError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (RecursionError, ValueError) as error:
        raise HeadsmithError(
            f"{path} is not JSON that can be read ({error}). Give a file from --save."
        ) from error
    if not isinstance(document, dict) or not {"format", "kind"} <= set(document):
        raise HeadsmithError(f"{path} is not a headsmith result. Give a file from --save.")
    if document["format"] not in (1, FORMAT) or str(document["kind"]) not in KINDS:
        raise HeadsmithError(
            f"{path} is a {document['kind']!r} result of format {document['format']!r}, which this "
            "version cannot read. Upgrade headsmith."
        )
    try:
        real = document["kind"] == "trace" and "model" in document
        return (ModelTrace if real else KINDS[document["kind"]]).model_validate(_current(document))
    except (AttributeError, LookupError, TypeError) as error:
        raise HeadsmithError(f"{path} is damaged. Run the command again to replace it.") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise HeadsmithError(
            f"{path} is damaged at {place}: {first['msg']}. Run the command again to replace it."
        ) from error
