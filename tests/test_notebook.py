from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient


@pytest.mark.hub
def test_the_example_runs_and_results_draw_themselves():
    notebook = nbformat.read(Path(__file__).parents[1] / "examples/toy_to_pythia.ipynb", 4)
    NotebookClient(notebook, timeout=900).execute()
    outputs = [
        output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])
    ]
    pages = [
        data["text/html"] for data in outputs if data.get("text/html", "").startswith("<iframe")
    ]
    assert len(pages) == 2
    assert "The induction circuit of EleutherAI/pythia-70m" in pages[1]
    assert any("application/vnd.plotly.v1+json" in data for data in outputs)
