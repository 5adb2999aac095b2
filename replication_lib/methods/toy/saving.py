"""Save a toy as an ordinary model, which `load_model` opens."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import safetensors.torch
import torch
from tokenizers import Tokenizer
from torch import Tensor
from transformers import PreTrainedTokenizerFast

from ...models.toy import ToyConfig, ToyForCausalLM
from ...store import explaining_disk_errors
from .transformer import Attention, ToyTransformer


def save_toy(toy: ToyTransformer, tokenizer: Tokenizer, folder: Path) -> None:
    """A folder that is there already stays as it is."""
    if folder.exists():
        return
    shape = toy.cfg
    config = ToyConfig(
        architectures=[ToyForCausalLM.__name__],
        vocab_size=shape.d_vocab,
        hidden_size=shape.d_model,
        num_hidden_layers=shape.n_layers,
        num_attention_heads=shape.n_heads,
        max_position_embeddings=shape.n_ctx,
    )
    with explaining_disk_errors(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as scratch:  # so that a kill leaves no half of a model
            whole = Path(scratch, "model")
            config.save_pretrained(whole)
            PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(whole)
            safetensors.torch.save_file(_weights(toy), whole / "model.safetensors")
            whole.rename(folder)


@torch.no_grad()
def _weights(toy: ToyTransformer) -> dict[str, Tensor]:
    weights: dict[str, Tensor] = {"model.embed.weight": toy.W_E, "model.pos_embed.weight": toy.W_pos}
    weights["lm_head.bias"] = toy.b_U
    norms = ["model.ln_final"]
    for layer, block in enumerate(toy.blocks):
        place, attention = f"model.blocks.{layer}", cast(Attention, block.attn)
        query, *others = attention.matrices
        for name, matrix in zip("qkvo", [query * attention.score_scale, *others], strict=True):
            weights[f"{place}.attn.{name}.weight"] = matrix.T
        weights[f"{place}.attn.score_bias"] = attention.score_bias(toy.cfg.n_ctx)
        norms.append(f"{place}.ln1")
    for norm in norms:
        weights |= {f"{norm}.weight": torch.ones(toy.cfg.d_model), f"{norm}.bias": torch.zeros(toy.cfg.d_model)}
    return {name: weight.detach().cpu().contiguous().clone() for name, weight in weights.items()}
