"""The data study's toy as a `transformers` architecture, since none of its causal ones has a bias for each distance.

Importing this makes the architecture known to `transformers` and to TransformerLens.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformer_lens.factories.architecture_adapter_factory import ArchitectureAdapterFactory
from transformer_lens.model_bridge import generalized_components as bridges
from transformer_lens.model_bridge.architecture_adapter import ArchitectureAdapter
from transformers import AutoConfig, AutoModelForCausalLM, GenerationConfig, PreTrainedConfig, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutput, CausalLMOutput

from .source import TOY


class ToyConfig(PreTrainedConfig):
    model_type = TOY

    vocab_size: int = 8192
    hidden_size: int = 128
    num_hidden_layers: int = 2
    num_attention_heads: int = 4
    max_position_embeddings: int = 128
    layer_norm_eps: float = 1e-5
    tie_word_embeddings: bool = True


def _norm(config: ToyConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps)


class _Attention(nn.Module):
    def __init__(self, config: ToyConfig, layer: int) -> None:
        super().__init__()
        self.layer, self.heads, width = layer, config.num_attention_heads, config.hidden_size
        self.q, self.k, self.v, self.o = (nn.Linear(width, width, bias=False) for _ in range(4))
        self.score_bias = nn.Parameter(torch.zeros(self.heads, *[config.max_position_embeddings] * 2))

    def forward(self, hidden_states: Tensor, positions: Tensor, cache: Any) -> tuple[Tensor, Tensor]:
        q, k, v = (
            part(hidden_states).unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in (self.q, self.k, self.v)
        )
        if cache is not None:
            k, v = cache.update(k, v, self.layer)
        # The bias, [head, query, key], also hides every later key.
        pattern = (q @ k.mT + self.score_bias[:, positions, : k.shape[2]].transpose(0, 1)).softmax(-1)
        return self.o((pattern @ v).transpose(1, 2).flatten(2)), pattern


class _Block(nn.Module):
    def __init__(self, config: ToyConfig, layer: int) -> None:
        super().__init__()
        self.ln1, self.attn = _norm(config), _Attention(config, layer)

    def forward(self, hidden_states: Tensor, positions: Tensor, cache: Any) -> Tensor:
        return hidden_states + self.attn(self.ln1(hidden_states), positions=positions, cache=cache)[0]


class _Body(nn.Module):
    def __init__(self, config: ToyConfig) -> None:
        super().__init__()
        self.embed = nn.Embedding(config.vocab_size, config.hidden_size)
        self.pos_embed = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.blocks = nn.ModuleList(_Block(config, layer) for layer in range(config.num_hidden_layers))
        self.ln_final = _norm(config)

    def forward(self, input_ids: Tensor, position_ids: Any = None, past_key_values: Any = None, **_: Any) -> Any:
        """Rows may be padded only on the right: a key's place in its row is taken as its position."""
        if position_ids is None:
            position_ids = torch.arange(input_ids.shape[1], device=input_ids.device).expand_as(input_ids)
        # The decoder's cache has one spare column, for padding.
        positions = position_ids.clamp(max=self.pos_embed.weight.shape[0] - 1)
        stream = self.embed(input_ids) + self.pos_embed(positions)
        for block in self.blocks:
            stream = block(stream, positions=positions, cache=past_key_values)
        return BaseModelOutput(last_hidden_state=self.ln_final(stream))


class ToyForCausalLM(PreTrainedModel):
    config_class, base_model_prefix = ToyConfig, "model"
    _tied_weights_keys = {"lm_head.weight": "model.embed.weight"}  # noqa: RUF012

    def __init__(self, config: ToyConfig) -> None:
        super().__init__(config)
        self.model, self.lm_head = _Body(config), nn.Linear(config.hidden_size, config.vocab_size)
        self.generation_config = GenerationConfig()
        self.post_init()

    def forward(self, input_ids: Tensor, **options: Any) -> Any:
        return CausalLMOutput(logits=self.lm_head(self.model(input_ids, **options).last_hidden_state))


class _Adapter(ArchitectureAdapter):
    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.cfg.attn_only, self.cfg.normalization_type = True, "LN"
        projections = {name: bridges.LinearBridge(name=name) for name in "qkvo"}
        block = {
            "ln1": bridges.NormalizationBridge(name="ln1", config=self.cfg),
            "attn": bridges.AttentionBridge(name="attn", config=self.cfg, submodules=projections),
        }
        blocks = bridges.BlockBridge(name="model.blocks", submodules=block)
        blocks.hook_aliases = {
            name: to for name, to in blocks.hook_aliases.items() if not to.startswith(("mlp", "ln2"))
        }
        self.component_mapping = {
            "embed": bridges.EmbeddingBridge(name="model.embed"),
            "pos_embed": bridges.PosEmbedBridge(name="model.pos_embed"),
            "blocks": blocks,
            "ln_final": bridges.NormalizationBridge(name="model.ln_final", config=self.cfg),
            "unembed": bridges.UnembeddingBridge(name="lm_head"),
        }


AutoConfig.register(TOY, ToyConfig)
AutoModelForCausalLM.register(ToyConfig, ToyForCausalLM)
ArchitectureAdapterFactory.register_adapter(ToyForCausalLM.__name__, _Adapter)
