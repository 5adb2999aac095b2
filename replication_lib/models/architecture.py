"""What a model's configuration says about it, before any weights are fetched."""

from contextlib import suppress
from importlib import import_module
from typing import Any

from ..errors import InputError, first_line
from .source import TOY, ModelSource

# For models without positions to run out of, such as BLOOM and Mamba.
_UNSTATED_CONTEXT = 2048


def read_config(source: ModelSource) -> Any:
    """Return the text model's configuration, or refuse a model that does not continue text."""
    return whole_config(source).get_text_config()


def whole_config(source: ModelSource) -> Any:
    from transformers import AutoConfig

    try:
        if source.folder and TOY in (source.folder / "config.json").read_text(encoding="utf-8"):
            import_module(".toy", __package__)  # which takes seconds, so only now
        config = AutoConfig.from_pretrained(source.location, **source.options)
    except Exception as error:  # a broken file can surface as nearly any error
        raise unreadable(source, "configuration", error) from error
    architecture = (config.architectures or [config.model_type])[0]
    if not auto_class(config) or getattr(config, "is_encoder_decoder", False) or architecture.endswith("ForMaskedLM"):
        raise unsupported(source.name, architecture, "it is not a causal language model")
    return config


def auto_class(config: Any) -> Any:
    """Return the `transformers` class that loads this model to continue text, or None."""
    import transformers
    from transformers.models.auto import modeling_auto

    kind = config.model_type
    if kind in (TOY, *modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES) or kind not in transformers.CONFIG_MAPPING:
        return transformers.AutoModelForCausalLM
    if kind in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        return transformers.AutoModelForImageTextToText
    return None


def parameter_count(source: ModelSource) -> int:
    """Count the weights of a model that is built with no memory behind them."""
    import torch

    config = whole_config(source)
    for described in (config, config.get_text_config()):  # some classes load a multimodal model's text part alone
        # If neither can be built, the loader either manages, with the model's own code, or says why not.
        with suppress(Exception), torch.device("meta"):
            network = auto_class(config).from_config(described, trust_remote_code=False)
            return sum(weight.numel() for weight in network.parameters())
    return 0


def unsupported(name: str, architecture: str, cause: str) -> InputError:
    return InputError(
        f'"{name}" ({architecture}) is not supported: {cause}. Choose a causal model that TransformerLens wraps.'
    )


def unreadable(source: ModelSource, part: str, error: Exception) -> InputError:
    if "trust_remote_code" in str(error) and not source.trust_remote_code:
        return InputError(
            f'"{source.name}" needs to run code of its own. If you have read that code and trust it, '
            "pass --trust-remote-code, or trust_remote_code=True."
        )
    return InputError(
        f'The {part} of "{source.name}" cannot be read ({first_line(error)}). Choose a complete causal language model.'
    )


def context_length(config: Any) -> int:
    limits = [getattr(config, field, None) for field in ("max_position_embeddings", "max_seq_len")]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":  # its frequencies switch with the batch's longest row
        limits.append(rope.get("original_max_position_embeddings"))
    return min((limit for limit in limits if limit and limit > 0), default=_UNSTATED_CONTEXT)


def attention_window(config: Any) -> int | None:
    """Return the length past which attention is no longer plainly causal."""
    fields = ("sliding_window", "window_size", "attention_chunk_size", "attention_window_size")
    windows = [getattr(config, field, None) for field in fields]
    return min((window for window in windows if window and window < context_length(config)), default=None)
