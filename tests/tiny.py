"""Tiny random models of well-known families. Sizes differ, so a transposed axis cannot pass."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

LAYERS, HEADS, VOCABULARY = 3, 6, 101
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_CONTEXT = {"max_position_embeddings": 331}
_PLAIN = {**_CONTEXT, "intermediate_size": 37}
_GROUPED = {**_PLAIN, "num_key_value_heads": 2}
_WIDE = {**_GROUPED, "head_dim": 10}
_WINDOWED = {
    "sliding_window": 17,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
}
_EXPERTS = {"num_local_experts": 3, "num_experts_per_tok": 2, "intermediate_size": 44}

VARIANTS = {
    "bloom": {},
    "bloom/sliced": {"slow_but_exact": True, "pretraining_tp": 2},
    "falcon": _CONTEXT,
    "falcon/alibi": {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True},
    "falcon/grouped": {**_CONTEXT, "new_decoder_architecture": True, "num_kv_heads": 2},
    "gemma": _WIDE,
    "gemma2": {
        **_WIDE,
        **_WINDOWED,
        "query_pre_attn_scalar": 7,
        "attn_logit_softcapping": 3.0,
        "final_logit_softcapping": 5.0,
    },
    "gemma3_text": {**_WIDE, **_WINDOWED, "query_pre_attn_scalar": 7},
    "gpt2": _CONTEXT,
    "gpt2/by_layer": {**_CONTEXT, "scale_attn_by_inverse_layer_idx": True},
    "gpt_neo": {
        **_CONTEXT,
        "window_size": 17,
        "attention_types": [[["global", "local", "global"], 1]],
    },
    "gpt_neox": {**_PLAIN, "rotary_pct": 0.5},
    "gpt_neox/serial": {**_PLAIN, "use_parallel_residual": False},
    "gpt_oss": {**_WIDE, **_WINDOWED, **_EXPERTS},
    "gptj": {**_CONTEXT, "rotary_dim": 4},
    "granite": {
        **_GROUPED,
        "residual_multiplier": 0.6,
        "embedding_multiplier": 2.0,
        "attention_multiplier": 0.2,
        "logits_scaling": 3.0,
    },
    "llama": _WIDE,
    "mistral": {**_WIDE, "sliding_window": 17},
    "mixtral": {**_WIDE, **_EXPERTS},
    "olmo": {**_GROUPED, "clip_qkv": 1.5},
    "olmo2": _GROUPED,
    "opt": {**_CONTEXT, "ffn_dim": 37},
    "opt/post_norm": {
        **_CONTEXT,
        "ffn_dim": 37,
        "do_layer_norm_before": False,
        "word_embed_proj_dim": 23,
    },
    "phi": {**_GROUPED, "qk_layernorm": True},
    "phi3": _GROUPED,
    "qwen2": _GROUPED,
    "qwen3": _WIDE,
    "smollm3": {**_GROUPED, "no_rope_layers": [1, 0, 1]},
    "stablelm": {**_GROUPED, "partial_rotary_factor": 0.5},
    "stablelm/parallel": {**_GROUPED, "qk_layernorm": True, "use_parallel_residual": True},
}


def tiny(variant, attention=None, seed=0, **changes):
    """With every norm and bias away from its default, and attention far from uniform."""
    options = {**_COMMON, **VARIANTS.get(variant, {}), **changes}
    config = AutoConfig.for_model(variant.partition("/")[0], **options)
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(config, attn_implementation=attention).eval()
    for parameter in model.parameters():
        noise = torch.randn_like(parameter)
        parameter.data = parameter.data + 0.3 * noise if parameter.ndim == 1 else 0.17 * noise
    return model.requires_grad_(False)
