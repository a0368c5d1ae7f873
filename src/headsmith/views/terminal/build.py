"""What was planted."""

from headsmith.results.build import Build
from headsmith.views import summaries
from headsmith.views.terminal.pieces import BLANK, Parts, labelled, lead
from headsmith.views.text import number


def parts(build: Build) -> Parts:
    yield lead(
        build.out, f": a {build.family} checkpoint with copy accuracy {number(build.copy_accuracy)}"
    )
    yield BLANK
    yield labelled(summaries.planted(build))
