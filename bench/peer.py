"""The same jobs in TransformerLens: as its tutorials teach them, and as an expert would write them.

Each returns (seconds, answer). Slow sweeps are timed on a sample and scaled to their full size.
"""

import time
from functools import partial
from statistics import median

import torch
from transformer_lens.model_bridge import TransformerBridge
from transformers import Cache

from headsmith.heads import parse_head
from tests.example_tasks import indirect_object


class Peer:
    def __init__(self, name, device, task):
        self.model = TransformerBridge.boot_transformers(name, device=device, dtype=torch.float32)
        self.model.requires_grad_(False)
        self.layers, self.heads, self.task = self.model.cfg.n_layers, self.model.cfg.n_heads, task
        self.use(task["probes"])

    def use(self, probes):
        device = self.model.cfg.device
        self.tokens, self.start = (
            torch.tensor(probes["tokens"], device=device),
            probes["second_run"],
        )
        first = torch.tensor(probes["first_run"], device=device)[:, None, None, None]
        self.keys = first + 1 + torch.arange(probes["length"] - 1, device=device)[:, None]

    def loss(self, logits, rows=slice(None)):
        targets = self.tokens[rows, self.start + 1 :].flatten()
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets)

    def full_loss(self, hooks=()):
        return self.loss(
            self.model.run_with_hooks(self.tokens, fwd_hooks=hooks)[:, self.start : -1]
        )

    def lean_loss(self, hooks=(), layer=None, stream=None, rows=slice(None)):
        """Resumed at `layer`, with logits only where they are scored."""
        with self.model.hooks(fwd_hooks=hooks):
            if layer is None:
                last = self.model(self.tokens[rows], stop_at_layer=self.layers)
            else:
                last = self.through(stream, range(layer, self.layers))
        return self.loss(self.model.unembed(self.model.ln_final(last[:, self.start : -1])), rows)

    def through(self, stream, layers):
        """start_at_layer still runs the earlier blocks, so an expert calls the blocks directly."""
        for layer in layers:
            args, kwargs = self.calls[layer]
            stream = self.model.blocks[layer](stream, *args, **kwargs)
            stream = stream[0] if isinstance(stream, tuple) else stream
        return stream

    def induction(self, pattern):
        keys = self.keys.expand(-1, pattern.shape[1], -1, -1)
        return pattern[:, :, self.start : -1].gather(-1, keys).mean((0, 2, 3))

    def scoring(self, scores):
        def score(pattern, hook):
            scores.append(self.induction(pattern))
            pattern.diagonal(-1, 2, 3).mean((0, 2))

        return [(lambda name: name.endswith("hook_pattern"), score)]

    def named(self, scores):
        return {f"{n}.{k}": s for n, row in enumerate(scores) for k, s in enumerate(row.tolist())}

    def scan_cached(self):
        start = time.perf_counter()
        logits, cache = self.model.run_with_cache(self.tokens)
        self.loss(logits[:, self.start : -1])
        scores = self.named([self.induction(cache["pattern", n]) for n in range(self.layers)])
        return time.perf_counter() - start, scores

    def _scan(self, loss):
        times = []
        for _ in range(self.task.get("turns", 1)):
            start, scores = time.perf_counter(), []
            loss(self.scoring(scores)).item()
            times.append(time.perf_counter() - start)
        return median(times), self.named(scores)

    def scan_tutorial(self):
        return self._scan(self.full_loss)

    def scan_expert(self):
        return self._scan(self.lean_loss)

    def timeline_tutorial(self):
        """Load and score each checkpoint in turn."""
        start, best = time.perf_counter(), {}
        for step, folder in self.task["folders"].items():
            peer = Peer(folder, self.model.cfg.device, self.task)
            best[step] = max(peer.scan_tutorial()[1].values())
        return time.perf_counter() - start, best

    def classical_tutorial(self):
        """Composition and eigenvalue positivity, on weights that TransformerLens has folded."""
        model = self.model
        model.enable_compatibility_mode(disable_warnings=True)
        start, answer = time.perf_counter(), {}
        scores = {mode: model.all_composition_scores(mode).scores for mode in "QKV"}
        for pair in self.task["pairs"]:
            source, target = map(parse_head, pair.split(">"))
            answer |= {f"{mode} {pair}": scores[mode][(*source, *target)].item() for mode in scores}
            values = (model.W_E @ model.OV[target.layer, target.number] @ model.W_U).eigenvalues
            answer[str(target)] = (values.sum().real / values.abs().sum()).item()
        return time.perf_counter() - start, answer

    def remember(self):
        self.cache, self.calls = {}, []

        def note(block, args, kwargs):
            uncached = {name: value for name, value in kwargs.items() if "past" not in name}
            self.calls.append(([None if isinstance(a, Cache) else a for a in args[1:]], uncached))

        def keep(value, hook, name):
            self.cache[name] = value.detach()

        kinds = ("hook_resid_pre", "attn.hook_z", "hook_mlp_out")
        names = [f"blocks.{n}.{kind}" for n in range(self.layers) for kind in kinds]
        handles = [b.register_forward_pre_hook(note, with_kwargs=True) for b in self.model.blocks]
        self.intact = self.lean_loss([(name, partial(keep, name=name)) for name in names]).item()
        for handle in handles:
            handle.remove()

    def stream(self, layer):
        return self.cache[f"blocks.{layer}.hook_resid_pre"]

    def mean(self, layer):
        return self.cache[f"blocks.{layer}.attn.hook_z"].mean((0, 1))

    def removal(self, layer, number):
        def remove(z, hook):
            z[:, :, number] = self.mean(layer)[number]
            return z

        return [(f"blocks.{layer}.attn.hook_z", remove)]

    def lean_rise(self, layer, number):
        return (
            self.lean_loss(self.removal(layer, number), layer, self.stream(layer)).item()
            - self.intact
        )

    def each_tutorial(self):
        self.remember()
        start, layers = time.perf_counter(), range(0, self.layers, self.layers // 6)
        effects = {
            f"{n}.1": self.full_loss(self.removal(n, 1)).item() - self.intact for n in layers
        }
        return (time.perf_counter() - start) * self.layers * self.heads / len(effects), effects

    def each_expert(self):
        self.remember()
        start = time.perf_counter()
        effects = {f"{n}.1": self.lean_rise(n, 1) for n in range(self.layers)}
        return (time.perf_counter() - start) * self.heads, effects

    def _prompts(self, lean):
        """Patch each head from the corrupted run. One head a layer is timed, and scaled."""
        model, records = self.model, indirect_object(self.task["count"])
        model.tokenizer.padding_side = "right"
        clean, self.tokens = (
            model.to_tokens([r[f] for r in records]) for f in ("prompt", "corrupted")
        )
        rows = torch.arange(len(records))
        last = (clean[:, 1:] != model.tokenizer.pad_token_id).sum(1)
        right, wrong = (
            [model.to_single_token(" " + r[f]) for r in records] for f in ("answer", "wrong")
        )

        def lead(layer=0, hooks=()):
            with model.hooks(fwd_hooks=hooks):
                if lean:
                    stream = self.through(self.stream(layer), range(layer, self.layers))
                    logits = model.unembed(model.ln_final(stream[rows, last][:, None]))[:, 0]
                else:
                    logits = model(self.tokens)[rows, last]
            return (logits[rows, right] - logits[rows, wrong]).mean().item()

        def patch(z, hook):
            z[:, :, 6] = donors[f"blocks.{hook.layer()}.attn.hook_z"][:, :, 6]
            return z

        self.start = self.tokens.shape[1] - 2  # `remember` scores from here
        self.remember()
        donors = self.cache
        self.tokens = clean
        self.remember()
        intact, start = lead(), time.perf_counter()
        changes = {
            f"{n}.6": lead(n, [(f"blocks.{n}.attn.hook_z", patch)]) - intact
            for n in range(self.layers)
        }
        return (time.perf_counter() - start) * self.heads, changes

    def prompts_tutorial(self):
        return self._prompts(lean=False)

    def prompts_expert(self):
        return self._prompts(lean=True)

    def sources(self, before):
        heads = [f"{n}.{k}" for n in range(before) for k in range(self.heads)]
        return ["embed", *(f"mlp.{n}" for n in range(before)), *heads]

    def change(self, source):
        """What replacing a source by its mean adds to the stream."""
        if source[0].isdigit():
            layer, number = parse_head(source)
            z = self.cache[f"blocks.{layer}.attn.hook_z"][:, :, number]
            return (z.mean((0, 1)) - z) @ self.model.blocks[layer].attn.W_O[number]
        write = (
            self.stream(0) if source == "embed" else self.cache[f"blocks.{source[4:]}.hook_mlp_out"]
        )
        return write.mean((0, 1)) - write

    def patched_scores(self, layer, letter, patch, lean):
        """Each of a layer's heads' induction score, with `patch` applied to one input."""
        seen = []
        hooks = [
            (f"blocks.{layer}.attn.hook_{letter}_input", lambda x, hook: patch(x)),
            (f"blocks.{layer}.attn.hook_pattern", lambda p, hook: seen.append(self.induction(p))),
        ]
        with self.model.hooks(fwd_hooks=hooks):
            if lean:
                self.through(self.stream(layer), [layer])
            else:
                self.model(self.tokens)
        return seen[0]

    def edge(self, source, layer, letter, lean):
        change = self.change(source)[:, :, None]
        return self.patched_scores(layer, letter, lambda x: x + change, lean)

    def search_tutorial(self):
        """Remove every head, then patch every path into each induction head, a full pass each."""
        seconds = self.scan_tutorial()[0] + self.each_tutorial()[0]
        self.model.set_use_split_qkv_input(True)
        targets, source = list(map(parse_head, self.task["induction"])), self.task["previous"][0]
        layer, number = targets[0]
        intact, start = self.patched_scores(layer, "k", lambda x: x, False), time.perf_counter()
        shares = [1 - self.edge(source, layer, letter, False) / intact for letter in "kqv"]
        paths = sum(len(self.sources(target.layer)) for target in targets)
        answer = {f"{source}>{targets[0]}": shares[0][number].item()}
        return seconds + (time.perf_counter() - start) * paths, answer

    def search_expert(self):
        """Attribution patching picks heads, and five sources for each layer's queries and keys.

        Only those are really patched, so this does less than headsmith: no values, no confirmation.
        """
        start, answer = time.perf_counter(), {}
        scores = self.scan_expert()[1]
        self.remember()
        guesses = self.named(self.head_attributions())
        picks = {head for head, score in scores.items() if score >= 0.2}
        picks |= set(sorted(set(guesses) - picks, key=lambda head: -abs(guesses[head]))[:16])
        for head in picks:
            self.lean_rise(*parse_head(head))
        self.model.set_use_split_qkv_input(True)
        targets = list(map(parse_head, self.task["induction"]))
        changes = {source: self.change(source) for source in self.sources(max(targets).layer)}
        for layer in {target.layer for target in targets}:
            numbers = [target.number for target in targets if target.layer == layer]
            for letter in "kq":
                answer |= self.edges_by_attribution(layer, numbers, letter, changes)
        return time.perf_counter() - start, answer

    def head_attributions(self):
        total = 0
        for stop in (1 / 6, 1 / 2, 5 / 6):
            share = torch.full((self.layers, self.heads, 1), stop, device=self.tokens.device)

            def fade(z, hook, share=share):
                return torch.lerp(z, self.mean(hook.layer()), share[hook.layer()])

            with torch.enable_grad():
                share.requires_grad_()
                loss = self.lean_loss([(lambda name: name.endswith("hook_z"), fade)], rows=slice(3))
                total = total + torch.autograd.grad(loss, share)[0][..., 0]
        return total

    def edges_by_attribution(self, layer, numbers, letter, changes):
        inputs = []

        def track(x):
            inputs.append(x.detach().clone().requires_grad_())
            return inputs[0]

        with torch.enable_grad():
            intact = self.patched_scores(layer, letter, track, True)
            pull = torch.autograd.grad(intact[numbers].log().sum(), inputs)[0].sum(2).flatten()
        found = {}
        for source in sorted(self.sources(layer), key=lambda s: pull @ changes[s].flatten())[:5]:
            shares = 1 - self.edge(source, layer, letter, True) / intact.detach()
            found |= {f"{source}>{layer}.{n}": shares[n].item() for n in numbers if letter == "k"}
        return found
