"""headsmith's side of each job, and the plain forward pass that serves as the unit of time."""

import time
from pathlib import Path
from statistics import median

import torch

import headsmith
from bench import products
from headsmith.analysis import wiring
from headsmith.analysis.attribution import Guesses
from headsmith.analysis.search.others import listed_apart, screen
from headsmith.analysis.search.search import search_members, trace_edges
from headsmith.api.loaded import opened
from headsmith.probes.repeats import Settings
from tests.example_tasks import indirect_object


def timed(work):
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


class Ours:
    def __init__(self, name, device, task):
        self.name, self.device, self.task = name, device, task

    def load(self):
        return headsmith.load(self.name, device=self.device)

    def timed(self, work, turns=1):
        """The median time. The task is given the work's matrix products."""
        with products.counting() as shapes:
            runs = [timed(work) for _ in range(turns)]
        self.task["products"] = products.listed(shapes, turns)
        return median(seconds for seconds, _ in runs), runs[0][1]

    def replay(self):
        return 0, products.replay(self.task["products"], self.device)

    def rates(self):
        return 0, {
            "rates": products.rates(self.device),
            "name": torch.cpu.get_capabilities()["cpu_name"],
        }

    def scan(self):
        model = self.load()
        headsmith.scan(model, sequences=1, length=4)
        seconds, scan = self.timed(
            lambda: headsmith.scan(model, **self.task.get("options", {})), self.task.get("turns", 1)
        )
        self.task["probes"] = scan.probes.model_dump()
        return seconds, {head: scores.induction for head, scores in scan.heads.items()}

    def each(self):
        model = self.load()
        seconds, ablation = self.timed(lambda: headsmith.ablate(model, each=True))
        self.task["probes"] = ablation.probes.model_dump()
        return seconds, ablation.effects

    def prompts(self):
        model, records = self.load(), indirect_object(self.task["count"])
        seconds, ablation = timed(lambda: headsmith.ablate(model, each=True, prompts=records))
        self.task["probes"] = ablation.probes.model_dump()
        return seconds, ablation.prompts.changes

    def search(self):
        """`find` as far as heads and edges, confirmation included; no proof and no likeness."""
        with opened(self.load()) as model:
            recipe = Settings().fitted(model.vocabulary, model.context)

            def work():
                search = search_members(model, recipe)
                trace_edges(search)
                guesses = Guesses(search.experiment, search.members.induction)
                listed_apart(search, screen(search, guesses), ())
                return search

            seconds, search = self.timed(work)
            # The peer works on the search probes, so the edges to compare are taken there too.
            shares, _ = wiring.edges_into(
                search.experiment, search.members.induction, {"key": 1}, "induction"
            )
        self.task["probes"] = recipe.describe(search.experiment.probes).model_dump()
        self.task["induction"] = list(map(str, search.members.induction))
        self.task["previous"] = list(map(str, search.members.previous))
        edges = {f"{s}>{head}": e.value for head in shares for s, e in shares[head]["key"].items()}
        return seconds, edges

    def classical(self):
        model = self.load()
        found = headsmith.find(model, sequences=4, length=4, **self.task["options"])
        self.task |= {
            "probes": found.probes.model_dump(),
            "pairs": list(found.likeness.composition),
        }
        scores = {
            f"{kind[0].upper()} {pair}": value
            for pair, composition in found.likeness.composition.items()
            for kind, value in composition
        }
        return 0, scores | found.likeness.eigenvalue_positivity

    def timeline(self):
        run = Path(self.name).parent
        headsmith.scan(self.name, sequences=1, length=4)
        seconds, timeline = self.timed(
            lambda: headsmith.timeline(run, device=self.device, **self.task["options"])
        )
        self.task["probes"] = timeline.probes.model_dump()
        self.task["folders"] = {p.step: str(run / p.name) for p in timeline.checkpoints}
        return seconds, {p.step: p.induction for p in timeline.checkpoints}

    def call(self):
        """Any of the Python functions, with its libraries already imported."""
        headsmith.scan(self.name, sequences=1, length=4)
        function = getattr(headsmith, self.task["function"])
        return timed(lambda: function(*self.task["arguments"], **self.task["options"]))[0], {}

    def reference(self):
        """The median of five plain passes over 8 × 129 tokens; and the stored weights, in GB."""
        from transformers import AutoModelForCausalLM

        model = AutoModelForCausalLM.from_pretrained(self.name)
        stored = sum(weight.nbytes for weight in model.parameters()) / 1e9
        model.to(self.device, torch.float32)
        tokens = torch.randint(1000, 21000, (8, 129), device=self.device)
        times = [timed(lambda: model(tokens).logits[0, 0, 0].item())[0] for _ in range(6)]
        return sorted(times[1:])[2], {"stored": stored}
