"""Load a pretrained model through TransformerLens."""

import gc
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, first_line, unknown_name
from .architecture import auto_class, parameter_count, unreadable, unsupported, whole_config
from .chat import end_of_turn
from .checks import (
    ablates_unwrapped,
    cache_is_exact,
    checked_windows,
    own_logits,
    padding_is_harmless,
    resumes,
    state_bytes,
    unwraps_at,
)
from .memory import Batches, free_bytes, require_no_shortage, require_room
from .model import Model
from .precision import drift_warning, full_float32, in_float32, sample_text, share_changed, top_tokens
from .residual import ablation_problem, head_problem
from .source import ModelSource, find_model
from .unwrapped import condition_of
from .vocabulary import Vocabulary, load_vocabulary

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    name: str | Path,
    *,
    revision: str | None = None,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype = "float32",
    chat: bool = False,
    system_prompt: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    trust_remote_code: bool = False,
) -> Model:
    """Load a causal language model by hub name or from a folder, onto CUDA if there is any.

    With `chat`, each string prompt becomes a user's turn in the model's chat template, after any
    `system_prompt`. `template_options` are the template's own, such as `{"enable_thinking": False}`.
    """
    placement = choose_device(device), choose_dtype(dtype)
    for flag, value in {"chat": chat, "trust_remote_code": trust_remote_code}.items():
        if not isinstance(value, bool):  # the string "false" would count as true
            raise InputError(f"{flag} must be True or False, not {value!r}.")
    source = find_model(name, revision, trust_remote_code)
    vocabulary = load_vocabulary(source, chat, system_prompt=system_prompt, template_options=template_options)
    return boot(source, vocabulary, *placement)


def choose_device(device: str | torch.device | None) -> torch.device:
    if device is None:
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        return torch.zeros(1, device=device).device
    except Exception as error:  # each backend fails in its own way
        raise InputError(f'The device "{device}" cannot be used ({first_line(error)}). Try "cpu".') from error


def choose_dtype(dtype: str | torch.dtype) -> torch.dtype:
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        raise unknown_name("dtype", name, _DTYPES)
    return _DTYPES[name]


@torch.no_grad()
def boot(source: ModelSource, vocabulary: Vocabulary, device: torch.device, dtype: torch.dtype) -> Model:
    require_room(source.name, parameter_count(source), dtype, device)
    try:
        with full_float32(), _quietly():
            model = _checked(source, vocabulary, device, dtype)
    except Exception as error:
        require_no_shortage(source.name, error)
        raise
    if warning := drift_warning(model.precision_drift, dtype):
        warnings.warn(warning, stacklevel=4)
    return replace(model, as_loaded=condition_of(model.bridge))


@contextmanager
def _quietly() -> Iterator[None]:
    """Show no bar while loading, and then undo what TransformerLens does to the logger of `transformers`."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _checked(source: ModelSource, vocabulary: Vocabulary, device: torch.device, dtype: torch.dtype) -> Model:
    text = None if dtype == torch.float32 else sample_text(vocabulary)
    reference = _float32_choices(source, text) if text else None
    weights = _weights(source, dtype, device)
    architecture, end_ids = type(weights).__name__, stated_end_ids(weights, vocabulary)
    ids = vocabulary.encode("One fish, two fish, and then a good many more fish than that.")[:9]
    try:
        expected = own_logits(weights, ids)  # before the bridge takes the model over, so that it is checked too
        bridge = _wrapped(source, weights, vocabulary)
    except Exception as error:  # an adapter can fail with nearly any error
        require_no_shortage(source.name, error)
        raise unsupported(source.name, architecture, f"it cannot be wrapped ({first_line(error)})") from error
    bridge.eval().requires_grad_(False)
    batches = Batches.for_free_memory(free_bytes(device)) if device.type == "cuda" else Batches()
    model = Model(source.name, source.revision, bridge, vocabulary, end_ids, device, dtype, batches=batches)
    if not padding_is_harmless(model, ids, expected):
        raise unsupported(source.name, architecture, "a pass over part of a text does not reproduce its own logits")
    # Only speed and the work on heads depend on these, so the model loads either way.
    model = replace(model, windows=checked_windows(model, ids), ablation_problem=ablation_problem(model, ids))
    model = replace(model, cacheable=cache_is_exact(model, ids, expected), head_problem=head_problem(model, ids))
    model = replace(model, state_bytes=state_bytes(model), unwraps_at=unwraps_at(model, ids, expected))
    model = replace(model, ablates_unwrapped=ablates_unwrapped(model, ids), resumes=resumes(model, ids))
    if text is None:
        return model
    return replace(model, precision_drift=nan if reference is None else share_changed(weights, text, reference))


def _wrapped(source: ModelSource, weights: Any, vocabulary: Vocabulary) -> Any:
    from transformer_lens.model_bridge import TransformerBridge
    from transformer_lens.model_bridge.sources import build_bridge_from_module

    architecture = type(weights).__name__
    if weights.config.get_text_config() is not weights.config:
        # boot_transformers would look for its image processor, and run `pip install torchvision` if that failed.
        tokenizer = deepcopy(vocabulary.tokenizer)  # the bridge changes it
        return build_bridge_from_module(
            weights, architecture, hf_config=weights.config, tokenizer=tokenizer, model_name=source.name
        )
    return TransformerBridge.boot_transformers(source.location, hf_model=weights, **source.options)


def _float32_choices(source: ModelSource, text: list[list[int]]) -> list[Tensor] | None:
    """Read the weights as stored, since rounding them is part of the drift, and let go before they are loaded."""
    weights = _weights(source, "auto", torch.device("cpu"))
    try:
        with in_float32(weights):
            return [top_tokens(weights, ids) for ids in text]
    except Exception as error:  # the model itself may still run, and the user is told that its drift is unknown
        require_no_shortage(source.name, error)
        return None
    finally:
        del weights
        gc.collect()


def _weights(source: ModelSource, dtype: torch.dtype | str, device: torch.device) -> Any:
    loader = auto_class(whole_config(source))
    try:
        # Loaded here, and not by the bridge, to learn of missing weights: they would be filled at random.
        weights, loading = loader.from_pretrained(
            source.location,
            dtype=dtype,
            device_map=device,  # straight there: the host may have less memory than its GPU
            attn_implementation="eager",
            output_loading_info=True,
            **source.options,
        )
        if missing := sorted(loading["missing_keys"]):
            raise ValueError(f"its files lack the weight {missing[0]}")
    except Exception as error:  # a broken file or download can surface as nearly any error
        require_no_shortage(source.name, error)
        if "trust_remote_code" in str(error):
            raise unreadable(source, "code", error) from error
        raise InputError(
            f'The model "{source.name}" cannot be loaded ({first_line(error)}). Check that it is a causal '
            "language model, and that its files are complete or can be fetched."
        ) from error
    return weights


def stated_end_ids(weights: Any, vocabulary: Vocabulary) -> frozenset[int]:
    stated = [weights.generation_config.eos_token_id, vocabulary.tokenizer.eos_token_id]
    if vocabulary.chat:
        stated.append(getattr(weights.config.get_text_config(), "eos_token_id", None))
        stated.append(end_of_turn(vocabulary.tokenizer, vocabulary.template_options))
    ends = (token for tokens in stated for token in (tokens if isinstance(tokens, list) else [tokens]))
    return frozenset(token for token in ends if token is not None)
