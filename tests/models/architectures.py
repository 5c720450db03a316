"""Tiny random models from `transformers`, with inputs for them. The benchmarks use them too."""

import torch
import transformers

TOKENS = {"vocab_size": 100, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
BLOCKS = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}
TEXT = TOKENS | BLOCKS | {"max_position_embeddings": 64}
GROUPED = TEXT | {"num_key_value_heads": 2, "head_dim": 8}
GPT = TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 4, "n_positions": 64}
T5 = TOKENS | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
T5 |= {"decoder_start_token_id": 0}
BART = TOKENS | {"d_model": 32, "max_position_embeddings": 64, "decoder_start_token_id": 1}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 4, f"{side}_ffn_dim": 64}
PATCHES = BLOCKS | {"image_size": 32, "patch_size": 8}
STAGES = {"hidden_sizes": [8, 16], "depths": [1, 1]}
WINDOWS = {"embed_dim": 16, "depths": [2, 2], "num_heads": [2, 2], "window_size": 4}

# By the task that each model is made for.
CONFIGURATIONS = {
    "CausalLM": {
        "gpt2": GPT,
        "llama": GROUPED,
        "bloom": TOKENS | {"hidden_size": 32, "n_layer": 2, "n_head": 4},
        "gemma2": GROUPED,
        "gpt_neox": TEXT,
        "gptj": GPT | {"rotary_dim": 4},
        "mistral": GROUPED,
        "mixtral": GROUPED | {"num_local_experts": 4},
        "opt": TEXT | {"ffn_dim": 64, "word_embed_proj_dim": 32},
        "phi": GROUPED,
        "qwen3": GROUPED,
    },
    "MaskedLM": {
        "bert": TEXT,
        "albert": TEXT | {"embedding_size": 16},
        "deberta-v2": TEXT,
        "distilbert": TOKENS | {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 64},
        "modernbert": TEXT | {"cls_token_id": 1, "sep_token_id": 2},
        "roberta": TEXT,
    },
    "Seq2SeqLM": {"t5": T5, "bart": BART},
    "ImageClassification": {
        "vit": PATCHES,
        "resnet": STAGES | {"embedding_size": 8},
        "convnext": STAGES | {"num_stages": 2},
        "dinov2": PATCHES,
        "mobilenet_v2": {"depth_multiplier": 0.25, "image_size": 32},
        "swin": WINDOWS | {"image_size": 32, "patch_size": 2},
    },
}
TASKS = {name: task for task, models in CONFIGURATIONS.items() for name in models}


def model_of(name, **changes):
    """In evaluation mode, and with the same weights each time."""
    torch.manual_seed(0)
    task = TASKS[name]
    config = transformers.AutoConfig.for_model(name, **CONFIGURATIONS[task][name] | changes)
    return getattr(transformers, f"AutoModelFor{task}").from_config(config).eval()


def inputs_of(name, with_labels=False):
    if TASKS[name] == "ImageClassification":
        inputs, labels = {"pixel_values": torch.randn(2, 3, 32, 32)}, torch.tensor([0, 1])
    else:
        labels = torch.randint(3, 100, (2, 8))
        inputs = {"input_ids": labels}
        if TASKS[name] == "Seq2SeqLM":
            inputs["decoder_input_ids"] = labels
    return inputs | {"labels": labels} if with_labels else inputs
