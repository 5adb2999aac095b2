"""Time a tiny random Gemma 3's decoding before its sliding window is full, and past it."""

import argparse
import string
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from tokenizers import Tokenizer
from tokenizers.models import BPE
from transformers import AutoModelForCausalLM, Gemma3TextConfig, PreTrainedTokenizerFast
from transformers.utils import logging

import replication_lib as rl
from replication_lib.decoding.decoder import Row, finish
from replication_lib.models.model import Model
from replication_lib.progress import silence

STEPS = 32
TARGET = 2


def tiny_gemma(folder: str, window: int) -> Model:
    """Five sliding layers to a full one, as in the real model. A small vocabulary leaves the time to the layers."""
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 6, "head_dim": 32}
    config = Gemma3TextConfig(
        **sizes, num_attention_heads=4, num_key_value_heads=1, sliding_window=window, vocab_size=2048
    )
    logging.disable_progress_bar()
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    letters = Tokenizer(BPE({letter: number for number, letter in enumerate(string.printable)}, []))
    PreTrainedTokenizerFast(tokenizer_object=letters).save_pretrained(folder)
    return rl.load_model(folder, device="cpu")


def note_time(times: list[float], logits: torch.Tensor, *_: Any) -> list[int]:
    times.append(time.process_time())
    return (logits[:, 1000:].argmax(-1) + 1000).tolist()  # never an end of text, so every row takes every step


def seconds_a_token(model: Model, rows: int, start: int, steps: int) -> float:
    """Return the median step's CPU time for each row, from position `start` on, with no drafts to help."""
    prompts = torch.randint(1000, (rows, start), generator=torch.Generator().manual_seed(0)).tolist()
    times: list[float] = []
    choose = partial(note_time, times)
    with silence():
        finish(model, [Row(ids, start, 0, steps + 1, choose) for ids in prompts], drafts=False)
    return float(torch.tensor(times[-steps:], dtype=torch.float64).diff().median()) / rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--window", type=int, default=512, help="Gemma 3 1B's is 512")
    parser.add_argument("--rows", type=int, default=8)
    arguments, _ = parser.parse_known_args()  # make bench gives every benchmark the same flags
    window, rows = arguments.window, arguments.rows
    warnings.filterwarnings("ignore", ".*every step rereads the text")
    with tempfile.TemporaryDirectory() as folder:
        model = tiny_gemma(folder, window)
        cases = {
            "before the window": (model, window // 2, STEPS),
            "just past it": (model, window + 1, STEPS),
            "at twice the window": (model, 2 * window, STEPS),
            "just past it, with no cache": (replace(model, cacheable=False), window + 1, 4),
        }
        seconds = {name: seconds_a_token(case, rows, start, steps) for name, (case, start, steps) in cases.items()}
    print(f"A window of {window} tokens, and {rows} rows. Target: with the cache, at most {TARGET}×.")
    for name, taken in seconds.items():
        print(f"{name:28} {1000 * taken:7.2f} ms a token  {taken / seconds['before the window']:6.2f}×")


if __name__ == "__main__":
    main()
