"""Where each family of decoders keeps its parts. Names are relative to one block.

Scanning and ablating need none of this. It locates Q, K and V and says how heads and MLPs reach
the residual stream. `checks` proves a row against the model itself before it is relied on.
"""

from dataclasses import dataclass
from typing import Literal

Layout = Literal["separate", "stacked", "grouped"]


@dataclass(frozen=True)
class Family:
    # The norm before attention: the first of these that the block has.
    input_norm: tuple[str, ...] = ("input_layernorm",)
    # "separate": q_proj, k_proj, v_proj. "stacked": all of Q, then K, then V, in one matrix.
    # "grouped": one matrix holding, for each key head, its queries, its key and its value.
    layout: Layout = "separate"
    fused: str = ""
    rotary: Literal["halves", "pairs", "none"] = "halves"
    mlp: str = "mlp"
    # Norms on the outputs of attention and of the MLP, before each joins the stream.
    output_norms: tuple[str, str] | None = None
    # Norms on the stream itself after each of the two, if `do_layer_norm_before` is off.
    stream_norms: tuple[str, str] | None = None
    norm_spans_heads: bool = False  # the QK-norm is over all heads at once
    scaled: bool = True  # scores are divided by the square root of the head's size
    caps_scores: bool = False  # by tanh; gemma3 stores such a cap too, but never applies it
    parallel: bool = False  # the MLP never sees its own layer's attention
    adds_residual: bool = False  # the attention module adds the stream itself


_SANDWICH = ("post_attention_layernorm", "post_feedforward_layernorm")

FAMILIES = {
    "bloom": Family(
        layout="grouped",
        fused="query_key_value",
        rotary="none",
        mlp="mlp.dense_4h_to_h",
        adds_residual=True,
    ),
    "falcon": Family(("ln_attn", "input_layernorm"), "grouped", "query_key_value"),
    "gemma": Family(),
    "gemma2": Family(output_norms=_SANDWICH, caps_scores=True),
    "gemma3_text": Family(output_norms=_SANDWICH),
    "gpt2": Family(("ln_1",), "stacked", "c_attn", rotary="none"),
    "gpt_neo": Family(("ln_1",), rotary="none", scaled=False),
    "gpt_neox": Family(layout="grouped", fused="query_key_value"),
    "gpt_oss": Family(),
    "gptj": Family(("ln_1",), rotary="pairs", parallel=True),
    "granite": Family(),
    "llama": Family(),
    "mistral": Family(),
    "mixtral": Family(),
    "olmo": Family(),
    "olmo2": Family((), output_norms=_SANDWICH, norm_spans_heads=True),
    "opt": Family(
        ("self_attn_layer_norm",),
        rotary="none",
        mlp="fc2",
        stream_norms=("self_attn_layer_norm", "final_layer_norm"),
    ),
    "phi": Family(parallel=True),
    "phi3": Family(layout="stacked", fused="qkv_proj"),
    "qwen2": Family(),
    "qwen3": Family(),
    "smollm3": Family(),
    "stablelm": Family(),
}
