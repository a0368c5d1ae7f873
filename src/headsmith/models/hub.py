"""Turn a model's name into a local folder: ask the Hub what is current, and fetch what is new."""

import json
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import huggingface_hub as hub
from huggingface_hub import constants, errors, utils

from headsmith.errors import HeadsmithError, MachineFault, first_line
from headsmith.progress import announce, tracked

WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
TOKENIZER_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt")
ADAPTER_FILE = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_CONFIGS = ("config.json", ADAPTER_FILE)
_FOR_TEXT = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.jinja",
    "generation_config.json",
)
_PATIENCE, _WITH_A_COPY = 20, 4  # seconds to wait for the Hub's answer
_RETRIES = 5  # as in the Hub's own downloads
Vet = Callable[[Path], object]  # may refuse a model by its config, before its weights are fetched


class NoWeights(HeadsmithError):
    """The folder or revision exists, but holds no weights."""


def holds_model(folder: Path) -> bool:
    return any((folder / name).exists() for name in _CONFIGS)


def _weight_names(folder: Path) -> tuple[str, ...]:
    return WEIGHT_FILES + (ADAPTER_WEIGHTS if (folder / ADAPTER_FILE).exists() else ())


def weight_files(folder: Path) -> list[Path]:
    """The files that hold the weights, whether or not every shard is there."""
    for name in _weight_names(folder):
        if (path := folder / name).is_file():
            if path.suffix != ".json":
                return [path]
            try:
                shards = json.loads(path.read_bytes())["weight_map"].values()
            except (ValueError, KeyError) as error:
                raise HeadsmithError(f"{path} is damaged. Download or save it again.") from error
            return [folder / shard for shard in sorted(set(shards))]
    return []


def has_weights(folder: Path) -> bool:
    return bool(files := weight_files(folder)) and all(path.is_file() for path in files)


def has_tokenizer(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TOKENIZER_FILES)


def resolve(name: str, revision: str | None, vet: Vet) -> tuple[Path, str | None]:
    """The model's folder, and its commit if it came from the Hub."""
    if (folder := Path(name).expanduser()).is_dir() and name:
        if revision is not None:
            raise HeadsmithError(
                f"{name} is a local folder, which has no revisions. Drop --revision."
            )
        return folder, None
    if folder.is_file():
        raise HeadsmithError(f"{name} is a file. Give the folder that holds config.json.")
    with explained(name, revision):
        commit, listed = _current(name, revision, copy := cached(name, revision))
        if copy and listed is None:
            return copy, commit
        folder = download(name, commit, listed=listed, vet=vet)
        if _snapshot(name, revision) != folder:
            # Moves the cache's branch: last, so that the old copy serves until this one is whole.
            config = next(file for file in _CONFIGS if (folder / file).exists())
            hub.hf_hub_download(name, config, revision=revision)
    return folder, commit


def tokenizer_folder(name: str, commit: str | None) -> Path:
    """Where a Hub model's tokenizer is, if it has one. No weights are downloaded."""
    with explained(name):
        copy = cached(name, commit, weights=False)
        commit, listed = _current(name, commit, copy)
        if copy and listed is None:
            return copy
        return download(name, commit, listed=listed, weights=False)


def commit_of(name: str, revision: str) -> str:
    with explained(name, revision):
        return _current(name, revision, cached(name, revision, tokenizer=False))[0]


def revisions_of(name: str) -> dict[str, str]:
    """Each branch and tag, with its commit."""
    with explained(name):
        try:
            refs = _ask(name, "/refs")
        except errors.HfHubHTTPError as error:
            if _is_busy(error):
                raise
            _ask(name, "")  # so that a wrong name is told apart from a list that is withheld
            raise HeadsmithError(
                f"The Hub does not list the revisions of {name} (HTTP "
                f"{error.response.status_code}). Name them, as in --revisions step0,step1000."
            ) from error
    return {ref["name"]: ref["targetCommit"] for ref in (*refs["tags"], *refs["branches"])}


def _ask(name: str, path: str, patient: bool = True) -> Any:
    """`HfApi` never tries again, and for some calls would wait for ever."""
    utils.validate_repo_id(name)
    response = utils.http_backoff(
        "GET",
        f"{constants.ENDPOINT}/api/models/{name}{path}",
        headers=utils.build_hf_headers(),
        timeout=_PATIENCE if patient else _WITH_A_COPY,
        max_retries=_RETRIES if patient else 0,
        retry_on_exceptions=(),  # with no connection, say so at once
    )
    utils.hf_raise_for_status(response)
    return response.json()


def _current(name: str, revision: str | None, copy: Path | None) -> tuple[str, set[str] | None]:
    """A revision's commit and files; or, if the Hub cannot say, the commit of the cache's copy."""
    try:
        info = _ask(name, f"/revision/{quote(revision, safe='')}" if revision else "", not copy)
        return info["sha"], {sibling["rfilename"] for sibling in info["siblings"]}
    except Exception as error:
        if copy is None or isinstance(error, errors.RevisionNotFoundError):
            raise
        if copy.name != revision and not isinstance(error, errors.OfflineModeIsEnabled):
            logging.getLogger("headsmith").warning(
                "The Hub gave no answer about %s, so this is the cached commit %s.", name, copy.name
            )
        return copy.name, None


def _snapshot(name: str, revision: str | None) -> Path | None:
    configs = (hub.try_to_load_from_cache(name, file, revision=revision) for file in _CONFIGS)
    return next((Path(config).parent for config in configs if isinstance(config, str)), None)


def snapshots(name: str) -> list[Path]:
    """Every commit of a model that is in the cache, the main branch's first."""
    repository = Path(constants.HF_HUB_CACHE, f"models--{name.replace('/', '--')}")
    found = sorted(path.parent for path in repository.glob("snapshots/*/config.json"))
    return sorted(found, key=lambda folder: folder != _snapshot(name, None))


def cached(
    name: str, revision: str | None, tokenizer: bool = True, weights: bool = True
) -> Path | None:
    """The cache's folder, if the parts that are asked for are there."""
    if (folder := _snapshot(name, revision)) is None:
        return None
    # The cache also remembers files that a repository does not have.
    settled = has_tokenizer(folder) or all(
        hub.try_to_load_from_cache(name, file, revision=revision) for file in TOKENIZER_FILES
    )
    return folder if (settled or not tokenizer) and (has_weights(folder) or not weights) else None


def download(
    name: str,
    commit: str,
    cache: Path | None = None,
    listed: Collection[str] | None = None,
    vet: Vet | None = None,
    tokenizer: bool = True,
    weights: bool = True,
) -> Path:
    """File by file and the weights last: `snapshot_download` would finish before heeding Ctrl-C.

    With no list of the files, each is simply tried, which costs none of the API's few calls.
    """

    def fetch(file: str, among: Collection[str] | None = listed) -> Path | None:
        return _fetch(name, commit, file, cache) if among is None or file in among else None

    nothing = NoWeights(
        f"Commit {commit[:8]} of {name} has no transformers checkpoint. Choose another model or "
        "revision."
    )
    if (first := fetch(ADAPTER_FILE) or fetch("config.json")) is None:
        raise nothing
    folder = first.parent
    fetch("config.json")
    if vet and first.name != ADAPTER_FILE and not has_weights(folder):
        vet(folder)
    if tokenizer:
        templates = (file for file in listed or () if file.startswith("additional_chat_templates/"))
        for file in (*_FOR_TEXT, *TOKENIZER_FILES, *templates):
            fetch(file)
        for file in () if has_tokenizer(folder) else TOKENIZER_FILES:
            fetch(file, among=None)  # so that the cache knows, offline, that there is none
    if weights and not has_weights(folder):
        announce(f"Downloading {name}")
        if not any(map(fetch, _weight_names(folder))):
            raise nothing
        for shard in tracked(weight_files(folder), f"Downloading {name}"):
            fetch(shard.relative_to(folder).as_posix())
    return folder


def _fetch(name: str, commit: str, file: str, cache: Path | None) -> Path | None:
    if known := hub.try_to_load_from_cache(name, file, cache, commit):
        return Path(known) if isinstance(known, str) else None  # or known not to exist
    try:
        return Path(hub.hf_hub_download(name, file, revision=commit, cache_dir=cache))
    except errors.EntryNotFoundError as error:
        # A lost connection is raised as this too, and so is a mirror's plain 404.
        answer = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if answer is None or answer.status_code != 404:
            raise
        return None


def _is_busy(error: errors.HfHubHTTPError) -> bool:
    return error.response.status_code in (408, 429) or error.response.status_code >= 500


@contextmanager
def explained(name: str, revision: str | None = None) -> Iterator[None]:
    """Say which of the Hub's refusals it was; transformers would flatten them all to OSError."""
    try:
        yield
    except HeadsmithError:
        raise
    except errors.HFValidationError as error:
        raise HeadsmithError(
            f"There is no folder {name!r}, and it is not a Hub id such as EleutherAI/pythia-70m."
        ) from error
    except errors.GatedRepoError as error:
        raise HeadsmithError(
            f"{name} is gated. Accept its terms on huggingface.co, then run `hf auth login`."
        ) from error
    except errors.HfHubHTTPError as error:
        kind = MachineFault if _is_busy(error) else HeadsmithError
        raise kind(_refusal(name, revision, error)) from error
    except Exception as error:
        # The Hub's client library, and so the class of its network errors, varies by version.
        if not isinstance(error, OSError) and not type(error).__module__.startswith("http"):
            raise
        raise MachineFault(
            f"{name} is not on this machine, and could not be downloaded from the Hub "
            f"({first_line(error.__cause__ or error)}). Check the connection and HF_HUB_OFFLINE, "
            "or give a local folder."
        ) from error


def _refusal(name: str, revision: str | None, error: errors.HfHubHTTPError) -> str:
    status = error.response.status_code
    missing = isinstance(error, errors.RepositoryNotFoundError)
    if (
        revision
        and not missing
        and (isinstance(error, errors.RevisionNotFoundError) or status == 404)
    ):
        return (
            f"{name} has no revision {revision!r}. Check its branches on the Hub, or drop "
            "--revision."
        )
    if missing or status in (401, 403, 404):
        return (
            f"There is no folder {name!r}, and the Hub has no such model open to you (HTTP "
            f"{status}). Check the spelling; for a private model, run `hf auth login`."
        )
    return f"The Hub failed to serve {name} (HTTP {status}). Try again later."
