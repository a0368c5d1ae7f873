"""Every figure again, the slow and obvious way, on plain transformers. Imports no headsmith."""

import copy
from contextlib import ExitStack

import numpy as np
import torch
from transformers.pytorch_utils import Conv1D


def blocks(model):
    count = model.config.num_hidden_layers
    return next(
        m for m in model.modules() if isinstance(m, torch.nn.ModuleList) and len(m) == count
    )


def attention(model, layer):
    return [m for m in blocks(model)[layer].modules() if type(m).__name__.endswith("Attention")][-1]


def projection(model, layer):
    children = dict(attention(model, layer).named_children())
    return next(children[n] for n in ("o_proj", "dense", "c_proj", "out_proj") if n in children)


def place(name):
    return tuple(map(int, name.split(".")))


def columns(model, head):
    module = projection(model, place(head)[0])
    width = module.weight.shape[0 if isinstance(module, Conv1D) else 1]
    size = width // model.config.num_attention_heads
    return slice(place(head)[1] * size, (place(head)[1] + 1) * size)


def patterns(model, tokens):
    """layer × sequence × head × query × key"""
    return torch.stack(model(torch.tensor(tokens), output_attentions=True).attentions).numpy()


def expected_keys(probes, role):
    """(sequence, query, key), found by searching the tokens themselves."""
    for s, row in enumerate(probes.tokens):
        if role == "previous_token":
            yield from ((s, q, q - 1) for q in range(1, len(row)))
            continue
        step = role == "induction"
        for q in range(probes.second_run, len(row) - step):
            yield s, q, row.index(row[q]) + step


def scores(all_patterns, probes, role):
    """layer × head"""
    return np.mean([all_patterns[:, s, :, q, k] for s, q, k in expected_keys(probes, role)], 0)


def copying(model, probes):
    """The mean loss and accuracy."""
    tokens = torch.tensor(probes.tokens)
    logits = model(tokens).logits[:, probes.second_run : -1].flatten(0, 1)
    targets = tokens[:, probes.second_run + 1 :].flatten()
    loss = torch.nn.functional.cross_entropy(logits, targets)
    return loss.item(), (logits.argmax(-1) == targets).float().mean().item()


def outputs(model, tokens):
    """Each layer's z: sequence × position × (head, d_head)."""
    seen = []
    with ExitStack() as hooks:
        for layer in range(model.config.num_hidden_layers):
            module = projection(model, layer)
            hooks.enter_context(module.register_forward_pre_hook(lambda _, a: seen.append(a[0])))
        model(torch.tensor(tokens))
    return seen


def replacing(model, head, value, scale=0):
    def swap(_, args):
        z = args[0].clone()
        own = columns(model, head)
        z[..., own] = value[..., own] + scale * (z[..., own] - value[..., own])
        return z

    return projection(model, place(head)[0]).register_forward_pre_hook(swap)


def means(model, tokens):
    return [z.mean((0, 1)) for z in outputs(model, tokens)]


def loss_rise(model, probes, heads, stand_ins):
    with ExitStack() as hooks:
        for head in heads:
            hooks.enter_context(replacing(model, head, stand_ins[place(head)[0]]))
        changed = copying(model, probes)[0]
    return changed - copying(model, probes)[0]


def with_zeroed_weights(model, head):
    edited = copy.deepcopy(model)
    module = projection(edited, place(head)[0])
    weight = module.weight if isinstance(module, Conv1D) else module.weight.T
    weight[columns(model, head)] = 0
    return edited


def mlp_end(model, layer):
    """The module whose output is what a layer's MLP adds."""
    modules = dict(blocks(model)[layer].named_modules())
    names = ("post_feedforward_layernorm", "fc2", "mlp.dense_4h_to_h", "mlp")
    return next(modules[name] for name in names if name in modules)


class PathPatcher:
    """Runs the whole model with every other output frozen, so only the direct path carries."""

    def __init__(self, model, mean_tokens, probes, start=0):
        """MLPs and the embedding are averaged, and patched, from position `start` on."""
        self.model, self.probes, self.tokens = model, probes, torch.tensor(probes.tokens)
        self.clean, other = self._writes(probes.tokens), self._writes(mean_tokens)
        self.means = {name: value.flatten(0, -2).mean(0) for name, value in other.items()}
        self.start = start
        for name in (name for name in other if start and isinstance(name, str)):
            self.means[name] = other[name][:, start:].mean((0, 1))

    def _writes(self, tokens):
        seen = dict(enumerate(outputs(self.model, tokens)))
        with ExitStack() as hooks:
            for layer in range(self.model.config.num_hidden_layers):

                def keep(_, __, out, name=f"mlp.{layer}"):
                    seen[name] = (out[0] if isinstance(out, tuple) else out).clone()

                hooks.enter_context(mlp_end(self.model, layer).register_forward_hook(keep))
            first = blocks(self.model)[0]
            hooks.enter_context(
                first.register_forward_pre_hook(lambda _, a: seen.update(embed=a[0]))
            )
            self.model(torch.tensor(tokens))
        return seen

    def _frozen(self, hooks, source, before):
        values = dict(self.clean)
        if source in values:
            values[source] = values[source].clone()
            values[source][..., self.start :, :] = self.means[source]
        elif source:
            for head in source.split("+"):
                layer, part = place(head)[0], columns(self.model, head)
                values[layer] = values[layer].clone()
                values[layer][..., part] = self.means[layer][part]
        first = blocks(self.model)[0]
        hooks.enter_context(first.register_forward_pre_hook(lambda _, a: (values["embed"], *a[1:])))
        for n in range(before):

            def mlp(_, __, out, n=n):
                fixed = values[f"mlp.{n}"].clone()
                return (fixed, *out[1:]) if isinstance(out, tuple) else fixed

            hooks.enter_context(mlp_end(self.model, n).register_forward_hook(mlp))
            module = projection(self.model, n)
            hooks.enter_context(module.register_forward_pre_hook(lambda *_, n=n: values[n]))

    def _projections(self, layer, kind):
        """The module that makes this input, and which of its output columns are that input."""
        module, config = attention(self.model, layer), self.model.config
        if hasattr(module, "q_proj"):
            return getattr(module, f"{kind[0]}_proj"), slice(None)
        name = next(n for n in ("c_attn", "qkv_proj", "query_key_value") if hasattr(module, n))
        fused, heads = getattr(module, name), config.num_attention_heads
        size = config.hidden_size // heads
        keys = (len(fused.weight.T if name == "c_attn" else fused.weight) // size - heads) // 2
        if name == "query_key_value":
            letters = ("q" * (heads // keys) + "kv") * keys
        else:
            letters = "q" * heads + "k" * keys + "v" * keys
        return fused, torch.tensor([letter == kind[0] for letter in letters]).repeat_interleave(
            size
        )

    def run(self, source, target, kind):
        """The target's pattern and z, with `source` patched in that input alone."""
        layer, number = place(target)
        module, part = self._projections(layer, kind)
        seen = {}
        with ExitStack() as hooks:
            self._frozen(hooks, source, layer)
            hooks.enter_context(
                module.register_forward_hook(lambda *a: seen.update(x=a[2].clone()))
            )
            self.model(self.tokens)

        def swap(_, __, out):
            out = out.clone()
            out[..., part] = seen["x"][..., part]
            return out

        with module.register_forward_hook(swap):
            pattern = patterns(self.model, self.probes.tokens)
            z = outputs(self.model, self.probes.tokens)[layer][..., columns(self.model, target)]
        return scores(pattern, self.probes, "induction")[layer, number], z

    def logit_gradient(self, target):
        """Of the centred right logit by the head's z, along the stream, with norms' scales held."""
        model, (layer, _) = self.model, place(target)
        z = self.clean[layer].clone().requires_grad_()
        with ExitStack() as hooks, torch.enable_grad():
            for module in model.modules():
                if type(module).__name__.endswith("Norm"):
                    hooks.enter_context(module.register_forward_hook(_held_scale))
            self._frozen(hooks, None, model.config.num_hidden_layers)
            hooks.enter_context(projection(model, layer).register_forward_pre_hook(lambda *_: z))
            head, seen = model.get_output_embeddings(), []
            hooks.enter_context(head.register_forward_hook(lambda *a: seen.append(a[2])))
            model(self.tokens)
            logits = seen[0][:, self.probes.second_run : -1] / getattr(
                model.config, "logits_scaling", 1
            )
            right = logits.gather(-1, self.tokens[:, self.probes.second_run + 1 :, None])
            (gradient,) = torch.autograd.grad((right - logits.mean(-1, keepdim=True)).mean(), z)
        return gradient[..., columns(model, target)]

    def direct_effect(self, target, z):
        mean = self.means[place(target)[0]][columns(self.model, target)]
        return ((z - mean) * self.logit_gradient(target)).sum().item()

    def effect(self, source, target, kind):
        (score, z), (patched_score, patched_z) = (self.run(s, target, kind) for s in (None, source))
        if kind == "value":
            return 1 - self.direct_effect(target, patched_z) / self.direct_effect(target, z)
        return 1 - patched_score / score


def _held_scale(module, args, output):
    """The same output, but with no gradient through the norm's scale."""
    x = (
        args[0] - args[0].mean(-1, keepdim=True)
        if "LayerNorm" in type(module).__name__
        else args[0]
    )
    scale = x.square().mean(-1, keepdim=True).sqrt()
    bias = getattr(module, "bias", None)
    bias = 0 if bias is None else bias
    return (output - bias) * scale / scale.detach() + bias


def normed(x, norm):
    if norm is None:
        return x
    x = x - x.mean(-1, keepdims=True) * norm.centred
    return x / np.sqrt((x**2).mean(-1, keepdims=True) + norm.eps) * norm.gain + norm.bias


def rotated(x, weights, positions=None):
    if weights.rotary_planes is None:
        return x
    positions = np.arange(len(x)) if positions is None else positions
    a, b = weights.rotary_planes.T
    turned = (x[:, a] + 1j * x[:, b]) * np.exp(1j * positions[:, None] * weights.rotary_frequencies)
    x = x.copy()
    x[:, a], x[:, b] = turned.real, turned.imag
    return x


def at_prefix(model, tokens, longest, matched):
    """Where `matched` tokens of the closing repeat match: accuracy, and layer × head attention."""
    query = len(tokens[0]) - 1 - longest + matched
    keys = [row.index(row[query]) + 1 for row in tokens]
    best = model(torch.tensor(tokens)).logits[:, query].argmax(-1).tolist()
    right = np.mean([row[key] == token for row, key, token in zip(tokens, keys, best, strict=True)])
    pattern = patterns(model, tokens)
    return right, np.mean([pattern[:, s, :, query, key] for s, key in enumerate(keys)], 0)


def with_stream_changed(model, tokens, layer, kind, change):
    """The patterns when one input of one layer reads its stream plus `change`. For Llamas."""
    block, seen = blocks(model)[layer], []
    with block.register_forward_pre_hook(lambda _, a: seen.append(a[0])):
        model(torch.tensor(tokens))
    changed = block.input_layernorm(seen[0] + change)
    with getattr(block.self_attn, f"{kind[0]}_proj").register_forward_pre_hook(lambda *_: changed):
        return patterns(model, tokens)[layer]


def written_by(model, head, z):
    """What a head adds to the stream if it outputs its part of `z`."""
    own = columns(model, head)
    return z[..., own] @ projection(model, place(head)[0]).weight.T[own]


def part_carried(model, probes, longest, source, target, kind):
    tokens, (layer, number) = probes.tokens[: probes.patched], place(target)
    query, other, keys = len(tokens[0]) + 1 - longest, copy.deepcopy(tokens), []
    for row, spares in zip(other, probes.spares, strict=False):
        keys.append(row.index(row[query]) + 1)
        row[keys[-1] - 2], row[query - 1] = spares
    clean, mismatched = (outputs(model, rows)[place(source)[0]] for rows in (tokens, other))
    whole = written_by(model, source, mismatched - clean)
    change = torch.zeros_like(whole)
    for s, key in enumerate(keys):
        at = query if kind == "query" else key
        change[s, at] = whole[s, at]
    runs = (
        patterns(model, tokens)[layer],
        with_stream_changed(model, tokens, layer, kind, change),
        patterns(model, other)[layer],
    )
    intact, patched, lost = (run[range(len(keys)), number, query, keys].mean() for run in runs)
    return (intact - patched) / (intact - lost)


def match_strength(model, tokens, longest, mean_z, others, target):
    """Attention at one matching token, with the `others` at their means in the key."""
    z, (layer, number) = outputs(model, tokens), place(target)
    change = sum(written_by(model, h, mean_z[place(h)[0]] - z[place(h)[0]]) for h in others)
    query = len(tokens[0]) - longest
    keys = [row.index(row[query]) + 1 for row in tokens]
    pattern = with_stream_changed(model, tokens, layer, "key", change)
    return pattern[range(len(keys)), number, query, keys].mean()


def probability_without(model, probes, heads, mean_z):
    tokens = torch.tensor(probes.tokens)
    with ExitStack() as hooks:
        for head in heads:
            hooks.enter_context(replacing(model, head, mean_z[place(head)[0]]))
        chances = model(tokens).logits[:, probes.second_run : -1].softmax(-1)
    return chances.gather(-1, tokens[:, probes.second_run + 1 :, None]).mean().item()


def shape(logits, ids):
    """The share of rows whose largest entry is that of their own token."""
    return np.mean(np.argmax(logits, 1) == ids)


def canonical_map(inputs, targets, size, ridge):
    """The leading canonical directions of two samples, as a matrix from one to the other."""

    def whitening(x):
        variances, axes = np.linalg.eigh(np.cov(x.T, bias=True))
        return axes / np.sqrt(variances + ridge * variances.mean())

    x, y = (sample - sample.mean(0) for sample in (inputs, targets))
    left, _, right = np.linalg.svd((x @ whitening(x)).T @ y @ whitening(y))
    return whitening(x) @ left[:, :size] @ right[:size] @ whitening(y).T
