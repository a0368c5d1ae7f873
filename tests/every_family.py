"""Run `find` on a tiny random model of every causal type, and hold it to plain transformers.

As a script, it writes the table in docs/models.md.
"""

import re
import sys
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import reference
import torch
import transformers
from shrinking import TYPES, shrunk
from torch.overrides import TorchFunctionMode

import headsmith

_PROJECTION = re.compile(
    r"(attn|attention|mixer|temporal_block)[\w.]*\.(o_proj|dense|c_proj|out_proj|Wo)$"
)
_LENGTH = 22  # the probes are longer than every window, so the masks matter


class Plain:
    """Nothing here knows a family: parts are found by their usual names."""

    def __init__(self, model, layers, heads):
        self.model, self.heads = model, heads
        ran = []
        with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: ran.append(m)):
            self.run([[3, 4]])
        stacks = (m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m))
        self.blocks = next(m for m in stacks if m[0] in ran)
        self.projections = {}
        for layer in layers:
            named = self.blocks[layer].named_modules()
            outer = next(m for n, m in named if _PROJECTION.search(n) and "mamba" not in n)
            self.projections[layer] = [m for m in outer.modules() if hasattr(m, "weight")][-1]

    def run(self, tokens, **options):
        return self.model(input_ids=torch.tensor(tokens), use_cache=False, **options)

    def patterns(self, tokens):
        found, shape = [], (len(tokens), self.heads, len(tokens[0]), len(tokens[0]))
        for pattern in self.run(tokens, output_attentions=True).attentions:
            found += [pattern.numpy()] if getattr(pattern, "shape", None) == shape else []
        return dict(zip(self.projections, found, strict=True))

    def score(self, probes, head, role="induction"):
        layer, number = reference.place(head)
        return reference.scores(self.patterns(probes.tokens)[layer][None], probes, role)[0, number]

    def removing(self, head, tokens, output=None):
        """A hook that gives the head, or all of a mixer, its mean on these tokens."""
        layer, number = (0, slice(None)) if head.startswith("mixer") else reference.place(head)
        output, seen = output or self.projections[layer], []
        with output.register_forward_pre_hook(lambda _, z: seen.append(z[0])):
            self.run(tokens)
        mean = seen[0].flatten(0, 1).mean(0).view(self.heads, -1)[number]

        def swap(_, args):
            z = args[0].clone()
            z.unflatten(-1, (self.heads, -1))[..., number, :] = mean
            return z

        return output.register_forward_pre_hook(swap)

    def loss(self, probes):
        logits = self.run(probes.tokens).logits[:, probes.second_run : -1]
        targets = torch.tensor(probes.tokens)[:, probes.second_run + 1 :]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten()).item()

    def key_edge(self, found, source, target):
        """With every weighted module before the target frozen, and its queries as they were."""
        probes, (layer, _) = found.confirmation, reference.place(target)
        mixer = source.startswith("mixer")
        place = int(source.split(".")[mixer])
        own = self.blocks[place].mamba.out_proj if mixer else self.projections[place]
        frozen = [
            part
            for part in torch.nn.ModuleList(self.blocks[:layer]).modules()
            if part is not own and any(w.ndim > 1 for w in part.parameters(recurse=False))
        ]
        outputs, queries = defaultdict(list), _SameQueries(len(probes.tokens[0]))
        with ExitStack() as hooks:
            for part in frozen:
                hooks.enter_context(
                    part.register_forward_hook(lambda m, _, y: outputs[m].append(_copy(y)))
                )
            with queries:
                intact = self.score(probes, target)
        with self.removing(source, found.probes.tokens, own), ExitStack() as hooks:
            for part in frozen:
                hooks.enter_context(part.register_forward_hook(lambda m, *_: outputs[m].pop(0)))
            queries.replaying = True
            with queries:
                return 1 - self.score(probes, target) / intact


def _copy(output):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.clone, output)


class _SameQueries(TorchFunctionMode):
    """Keeps the left side of each position × position product, and later puts it back."""

    def __init__(self, length):
        super().__init__()
        self.length, self.kept, self.replaying = length, [], False

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if getattr(func, "__name__", "") in ("matmul", "__matmul__", "bmm", "baddbmm"):
            left, right = (kwargs["batch1"], kwargs["batch2"]) if "batch1" in kwargs else args[-2:]
            if left.ndim > 2 and left.shape[-2] == right.shape[-1] == self.length:
                self.kept.append(left.clone())
                left = self.kept.pop(0) if self.replaying else left
                if "batch1" in kwargs:
                    kwargs["batch1"] = left
                else:
                    args = (*args[:-2], left, right)
        return func(*args, **kwargs)


def outcome(model_type, **changes):
    """How far `find` gets, and why. A wrong figure raises an error."""
    try:
        with warnings.catch_warnings(action="ignore"):
            model = shrunk(model_type, "eager", **changes)
            model(input_ids=torch.ones(1, 5, dtype=torch.long), use_cache=False)
    except Exception:
        return "not built", "No tiny model of it could be made to run."
    try:
        shape = headsmith.scan(model, sequences=1, length=4).model
        layers = sorted({*range(shape.layers)} - {*shape.layers_without_heads})
        source, target = f"{layers[0]}.1", f"{layers[-1]}.2"
        named = {"previous": source, "induction": target} if len(layers) > 1 else {}
        found = headsmith.find(model, sequences=4, length=_LENGTH, **named)
    except headsmith.HeadsmithError as refusal:
        return "refused", re.sub(r"^.*?model: |\. Use a decoder.*", "", str(refusal))
    plain = Plain(model, layers, shape.heads)
    long = headsmith.scan(model, sequences=1, length=130)  # which may run in chunks
    for result in (found, long):
        patterns = np.stack(list(plain.patterns(result.probes.tokens).values()))
        for role in ("previous_token", "induction"):
            got = np.reshape([getattr(h, role) for h in result.heads.values()], (len(layers), -1))
            wanted = reference.scores(patterns, result.probes, role)
            np.testing.assert_allclose(got, wanted, atol=1e-5)
    for head in (source, target):
        intact = plain.loss(found.probes)
        with plain.removing(head, found.probes.tokens):
            wanted = plain.loss(found.probes) - intact
        removal = headsmith.ablate(model, head, sequences=4, length=_LENGTH)
        np.testing.assert_allclose(removal.effects[head], wanted, atol=2e-5, rtol=1e-3)
    str(found), found.tables()
    if found.unread_weights:
        return "in part", found.unread_weights
    if named:
        wanted = plain.key_edge(found, source, target)
        np.testing.assert_allclose(found.paths[target]["key"][source], wanted, atol=2e-5, rtol=5e-3)
    return "whole", ""


def table(outcomes):
    rows = defaultdict(list)
    for name, (how, why) in outcomes.items():
        rows[how, re.sub(r"layer \d+", "a layer", why).rstrip(".")].append(name)
    order = ["whole", "in part", "refused", "not built"]
    counts = {how: sum(one == how for one, _ in outcomes.values()) for how in order}
    lines = [
        f"| {how} | {', '.join(names)} | {why[:1].upper()}{why[1:]} |"
        for (how, why), names in sorted(rows.items(), key=lambda row: order.index(row[0][0]))
    ]
    summary = ", ".join(f"{how} {count}" for how, count in counts.items())
    return "\n".join(
        [
            f"Of the {len(outcomes)} types in transformers {transformers.__version__}: {summary}.",
            "",
            "| `find` | types | why |",
            "| --- | --- | --- |",
            *lines,
        ]
    )


def _start_worker():
    transformers.logging.set_verbosity_error()
    torch.set_num_threads(1)


if __name__ == "__main__":
    names, outcomes = sys.argv[1:] or TYPES, {}
    with ProcessPoolExecutor(None, get_context("spawn"), _start_worker) as pool:
        for name, found in zip(names, pool.map(outcome, names), strict=True):
            outcomes[name] = found
            print(name, *found, flush=True)
    if not sys.argv[1:]:
        page = Path(__file__).parents[1] / "docs" / "models.md"
        before, after = re.split(
            "<!-- families -->.*?<!-- end -->", page.read_text("utf-8"), flags=re.S
        )
        page.write_text(
            f"{before}<!-- families -->\n{table(outcomes)}\n<!-- end -->{after}", "utf-8"
        )
