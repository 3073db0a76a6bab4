"""Tiny Hugging Face folders with random weights, as `save_pretrained` leaves them."""

import torch
import transformers

SIZES = {
    "bert": {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16},
    "distilbert": {"dim": 16, "n_layers": 1, "hidden_dim": 16},
    "gpt2": {"n_embd": 16, "n_layer": 1, "bos_token_id": 2, "eos_token_id": 3},
    "roberta": {"hidden_size": 16, "num_hidden_layers": 1, "intermediate_size": 16},
}


def save_text_model(folder, seed=0, architecture="bert", **config):
    torch.manual_seed(seed)
    usual = {
        "vocab_size": 400,
        "max_position_embeddings": 32,
        "num_attention_heads": 2,
        "initializer_range": 0.4,
    }
    settings = transformers.AutoConfig.for_model(
        architecture, **usual | SIZES[architecture] | config
    )
    network = transformers.AutoModelForSequenceClassification.from_config(settings)
    network.save_pretrained(folder)
    return folder
