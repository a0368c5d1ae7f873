"""A run's checkpoints in order of step, and getting each one's files."""

import json
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from itertools import combinations, pairwise
from pathlib import Path

from headsmith.errors import HeadsmithError, MachineFault
from headsmith.models import hub
from headsmith.sweeps.store import stamp_of

_STEP = re.compile(r"(?:step|checkpoint|ckpt)[-_]?(\d+)")
_STAGE = re.compile(r"(?:stage|phase)[-_]?(\d+)")


@dataclass(frozen=True)
class Checkpoint:
    step: int
    name: str  # a subfolder, or a revision
    source: str
    local: bool
    commit: str | None = field(default=None, repr=False)  # the repr is part of the store's keys

    def stamp(self) -> str:
        """Changes when the checkpoint does, and needs no download."""
        return self.commit or stamp_of(Path(self.source) / self.name)

    @contextmanager
    def fetched(self, scratch: Path | None, tokenizer: bool = False) -> Iterator[Path]:
        """Its folder. What had to be downloaded is deleted again; the user's cache is only read."""
        if self.commit is None:
            yield Path(self.source) / self.name
        elif folder := hub.cached(self.source, self.commit, tokenizer):
            yield folder
        else:
            with tempfile.TemporaryDirectory(prefix="headsmith-", dir=scratch) as cache:
                with hub.explained(self.source, self.name):
                    folder = hub.download(
                        self.source, self.commit, Path(cache), tokenizer=tokenizer
                    )
                yield folder


@dataclass(frozen=True)
class TrainingRun:
    checkpoints: list[Checkpoint]
    steps: list[int]  # of the whole run, asked for or not
    main: Checkpoint | None  # holds the final weights
    unplaced: list[Checkpoint]  # models with no step of their own; "." is the folder itself
    notes: list[str]

    def is_early(self, step: int) -> bool:
        """Too early to hold the final weights. The last but one may, if learning had stopped."""
        return step < max(self.steps[-2:][0], self.steps[-1] / 2)


def find_run(source: str, revisions: Sequence[str] | None) -> TrainingRun:
    folder = Path(source).expanduser()
    if folder.is_dir():
        return _in_folder(folder, revisions)
    if folder.exists():
        raise HeadsmithError(f"{source} is a file. Give the folder that holds the checkpoints.")
    if not revisions:
        raise HeadsmithError(
            f"There is no folder {source!r}. For a Hub model, add --revisions, such as 'step*'."
        )
    return _on_hub(source, revisions)


def _in_folder(folder: Path, revisions: Sequence[str] | None) -> TrainingRun:
    stated = {
        path.name: _step_in(path.name) if _STEP.search(path.name) else _trainers_step(path)
        for path in sorted(folder.iterdir())
        if path.is_dir()
        and not path.name.startswith(".")
        and (_STEP.fullmatch(path.name) or hub.holds_model(path))
    }
    steps, notes = _across_stages({name: n for name, n in stated.items() if n is not None})
    if not steps:
        raise HeadsmithError(
            f"{folder} holds no checkpoint-N folders. Give the folder that `train` or the "
            "Trainer wrote."
        )
    names, place = _chosen(str(folder), list(stated), revisions or ["*"]), str(folder.resolve())
    # checkpoint-300-best gives way to checkpoint-300.
    first = {steps[n]: n for n in sorted(names, key=len, reverse=True) if n in steps}
    first |= {steps[name]: name for name in names if _STEP.fullmatch(name)}
    placed = list(first.values())
    itself = ["."] if not revisions and hub.holds_model(folder) else []
    return TrainingRun(
        _in_order([Checkpoint(steps[name], name, place, True) for name in placed], names),
        sorted(set(steps.values())),
        None,
        [Checkpoint(0, name, place, True) for name in (*names, *itself) if name not in placed],
        notes,
    )


def _on_hub(source: str, revisions: Sequence[str]) -> TrainingRun:
    named = [name for name in revisions if not re.search(r"[*?\[]", name)]
    if stepless := [name for name in named if _step_in(name) is None]:
        raise HeadsmithError(
            f"The revision {stepless[0]!r} has no step number. Name ones such as step1000."
        )
    try:
        commits = hub.revisions_of(source)
    except HeadsmithError:
        if len(named) < len(revisions):
            raise
        commits = {}  # mirrors may serve revisions and not list them
    commits |= {name: hub.commit_of(source, name) for name in named if name not in commits}
    steps, notes = _across_stages({n: step for n in commits if (step := _step_in(n)) is not None})
    names = _chosen(source, list(commits), revisions)
    placed = [
        Checkpoint(steps[name], name, source, False, commits[name])
        for name in names
        if name in steps
    ]
    checkpoints = _in_order(placed, names)
    for first, second in combinations(checkpoints, 2):
        if _stage(first.name) == _stage(second.name) and _series(first) != _series(second):
            raise HeadsmithError(
                f"{first.name} and {second.name} are of different runs. Narrow --revisions to one."
            )
    if left := [name for name in names if name not in steps and name != "main"]:
        notes.append(f"Not opened, since they have no step: {', '.join(left)}.")
    with suppress(MachineFault):  # offline, the cache may hold the checkpoints and not this
        commits["main"] = commits.get("main") or hub.commit_of(source, "main")
    main = replace(placed[0], name="main", commit=commits["main"]) if "main" in commits else None
    return TrainingRun(checkpoints, sorted(set(steps.values())), main, [], notes)


def _step_in(name: str) -> int | None:
    found = _STEP.search(name) or re.search(r"(\d+)$", name)
    return int(found[1]) if found else None


def _trainers_step(folder: Path) -> int | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        return int(json.loads((folder / "trainer_state.json").read_bytes())["global_step"])
    return None


def _stage(name: str) -> int:
    return int(found[1]) if (found := _STAGE.search(name)) else 0


def _series(checkpoint: Checkpoint) -> str:
    """What stands before the step, such as "stage2-ingredient3-"."""
    found = _STEP.search(checkpoint.name)
    return checkpoint.name[: found.start()] if found else ""


def _across_stages(stated: dict[str, int]) -> tuple[dict[str, int], list[str]]:
    """A stage whose count starts again, as in OLMo 2, goes on from the stage before it."""
    steps: dict[str, int] = {}
    notes = []
    for stage in sorted(set(map(_stage, stated))):
        own = {name: step for name, step in stated.items() if _stage(name) == stage}
        last, first = max(steps.values(), default=-1), min(own.values())
        offset = last + (first == 0) if first <= last else 0
        steps |= {name: offset + step for name, step in own.items()}
        if offset:
            notes.append(f"Stage {stage} counts its steps anew, so {offset} is added to them.")
    return steps, notes


def _chosen(source: str, known: Sequence[str], patterns: Sequence[str]) -> list[str]:
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in known):
            raise HeadsmithError(
                f"No checkpoint of {source} matches {pattern!r}. Check --revisions."
            )
    return [name for name in known if any(fnmatchcase(name, pattern) for pattern in patterns)]


def _in_order(checkpoints: list[Checkpoint], chosen: Sequence[str]) -> list[Checkpoint]:
    if not checkpoints:
        raise HeadsmithError(f"{chosen[0]} has no step number. Name ones such as step1000.")
    checkpoints = sorted(checkpoints, key=lambda checkpoint: (checkpoint.step, checkpoint.name))
    for first, second in pairwise(checkpoints):
        if first.step == second.step:
            raise HeadsmithError(
                f"{first.name} and {second.name} are both step {first.step}. Narrow "
                "--revisions to one run."
            )
    return checkpoints
