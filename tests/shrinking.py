"""A tiny random model of any causal language model type, from its default config."""

import inspect

import torch
from transformers import CONFIG_MAPPING, AutoModelForCausalLM
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

TYPES = list(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)
LAYERS, _MOST_WEIGHTS = 4, 20e6
# Each value, and the names that families give to such a size.
_SIZES = {
    211: "vocab_size vocab_size_per_layer_input unpadded_vocab_size decoder_vocab_size "
    "ngram_vocab_size_base encoder_hash_byte_group_vocab",
    331: "max_position_embeddings n_positions max_seq_len max_target_positions context_length",
    64: "hidden_size d_model n_embd emb_dim word_embed_proj_dim embedding_size embedding_dim "
    "lru_width input_embedding_size output_embedding_size",
    LAYERS: "num_hidden_layers n_layer n_layers num_layers decoder_layers encoder_layers "
    "num_attention_heads n_head n_heads num_heads decoder_attention_heads encoder_attention_heads "
    "swa_num_attention_heads linear_num_value_heads linear_num_heads index_n_heads "
    "indexer_n_heads num_experts num_local_experts n_routed_experts moe_num_experts laurel_rank",
    2: "num_key_value_heads swa_num_key_value_heads num_experts_per_tok moe_k moe_topk "
    "linear_num_key_heads num_kv_heads zero_expert_num",
    1: "n_group topk_group n_groups mamba_n_groups first_k_dense_replace num_expert_group",
    40: "intermediate_size ffn_dim n_inner dff dim_ff d_inner decoder_ffn_dim encoder_ffn_dim "
    "moe_intermediate_size shared_expert_intermediate_size shared_intermediate_size "
    "shared_experts_intermediate_size ffn_hidden_size intermediate_size_mlp expert_ffn_hidden_size "
    "dense_intermediate_size moe_shared_expert_intermediate_size mlp_only_intermediate_size "
    "first_dense_intermediate_size",
    16: "head_dim swa_head_dim global_head_dim v_head_dim swa_v_head_dim kv_channels dim_head "
    "d_head mamba_d_head mamba_head_dim index_head_dim indexer_head_dim mamba_chunk_size "
    "chunk_size",
    24: "kv_lora_rank q_lora_rank sliding_window window_size sliding_window_size "
    "attention_window_size attention_chunk_size",
    8: "qk_rope_head_dim rotary_dim linear_key_head_dim linear_value_head_dim linear_head_dim "
    "mamba_n_heads mamba_num_heads mamba_d_state ssm_state_size state_size hc_lowrank "
    "hidden_size_per_layer_input ple_embed_dim",
    12: "qk_nope_head_dim",
    128: "mamba_d_ssm",
    0: "pad_token_id num_kv_shared_layers num_nextn_predict_layers",
}
_BY_NAME = {name: size for size, names in _SIZES.items() for name in names.split()}
_BY_NAME |= {"bos_token_id": 1, "eos_token_id": 2, "is_decoder": True, "default_language": "en_XX"}


def _alternating(other, attention="full_attention"):
    return [other, attention] * (LAYERS // 2)


# What the sizes alone do not settle: mostly that a hybrid has two layers which attend.
_OWN = {
    "bamba": {"attn_layer_indices": [1, 3]},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8}},
    "dots1": {"n_shared_experts": 1},
    "falcon_h1": {
        "attention_in_multiplier": 1.2,
        "attention_out_multiplier": 0.7,
        "key_multiplier": 0.6,
        "ssm_out_multiplier": 1.9,
        "lm_head_multiplier": 0.4,
    },
    "gpt_neo": {"attention_types": [[["global", "local"], LAYERS // 2]]},
    "granitemoehybrid": {"layer_types": _alternating("mamba", "attention")},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "use_mamba_kernels": False},
    "lfm2": {"layer_types": _alternating("conv")},
    "lfm2_moe": {"layer_types": _alternating("conv")},
    "longcat_flash": {"head_dim": 8},
    "mamba2": {"num_heads": 8},
    "kolibri1_1": {"index_num_heads": 1},
    "qwen4_exp_text": {"indexer_kv_heads": 1, "indexer_budget": 512, "indexer_compress_ratio": 4},
    "reformer": {
        "attn_layers": ["local"] * LAYERS,
        "axial_pos_embds": False,
        "local_attn_chunk_length": 8,
    },
    "zamba": {"layers_block_type": _alternating("mamba", "hybrid"), "use_mamba_kernels": False},
    "zamba2": {"layers_block_type": _alternating("mamba", "hybrid"), "use_mamba_kernels": False},
    "zaya": {"num_experts_per_tok": 1},
    "nemotron_h": {"layers_block_type": ["mamba", "attention", "mlp", "attention"]},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
}


def _options(kind, own):
    """The overrides for a config class, and for the configs inside it."""
    names = set(inspect.signature(kind.__init__).parameters)
    options = {name: size for name, size in _BY_NAME.items() if name in names}
    if "kv_lora_rank" in options:  # latent attention has a key for each head
        options |= {"num_key_value_heads": LAYERS}
        options.pop("head_dim", None)
    default = kind(**own) if kind.sub_configs else None
    for name in kind.sub_configs:
        if (inner := getattr(default, name, None)) is not None:
            own_inner = _OWN.get(inner.model_type, {})
            options[name] = _options(type(inner), own_inner) | {"model_type": inner.model_type}
    options |= own
    kinds = getattr(kind(**options), "layer_types", None) or []
    if "layer_types" in names and "linear_attention" in kinds and "layer_types" not in own:
        attention = [name for name in kinds if name != "linear_attention"]
        options["layer_types"] = _alternating("linear_attention", *attention[:1])
    return options


def shrunk(model_type, attention=None, seed=0, **changes):
    """With every norm and bias away from its default, and attention far from uniform."""
    kind = CONFIG_MAPPING[model_type]
    config = kind(**_options(kind, _OWN.get(model_type, {})) | changes)
    with torch.device("meta"):
        if AutoModelForCausalLM.from_config(config).num_parameters() > _MOST_WEIGHTS:
            raise ValueError("it does not shrink")
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(
        config, attn_implementation=attention, dtype=torch.float32
    ).eval()
    for parameter in model.parameters():
        noise = torch.randn_like(parameter, dtype=torch.float32)
        parameter.data = parameter.data + 0.3 * noise if parameter.ndim <= 1 else 0.13 * noise
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.5, 0.9)
    return model.requires_grad_(False)
