"""Time token replacement at two sizes, and a toy's training."""

import tempfile
import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import torch
from common import argument_parser, timed

import replication_lib as rl
from replication_lib.methods.synthetic.text_rows import TextRows, built_in_documents, cut_into_rows, draw_documents
from replication_lib.methods.toy.probes import make_probes
from replication_lib.methods.toy.training import Recipe, Training
from replication_lib.methods.toy.transformer import Shape


def time_replacement(text: TextRows, tokens: int) -> float:
    rows = np.resize(text.training, (tokens // text.training.shape[1], text.training.shape[1])).astype(np.int64)
    replace = partial(rl.replace_tokens, rows, "uniform", "observed", text.vocab_size)
    seconds = timed(replace)[1]
    tracemalloc.start()  # apart from the timing, which it would slow
    replace()
    peak = tracemalloc.get_traced_memory()[1] + rows.nbytes
    tracemalloc.stop()
    print(f"replace_tokens: {rows.size:,} tokens in {seconds:.1f} s, at most {peak / 1e9:.2f} GB with the input")
    return seconds


def time_training(text: TextRows, steps: int, device: torch.device) -> None:
    recipe = Recipe(Shape(2, 128, 4, 128, text.vocab_size), steps, 8, 250, 0)
    toy = Training(recipe, text.training, make_probes(text, 2, 0), device)
    with tempfile.TemporaryDirectory() as folder:
        results, seconds = timed(lambda: toy.finish(Path(folder, "checkpoint"), Path(folder), text.tokenizer))
    final = results[results.step == steps].groupby("measure").value.max()
    print(f"{steps:,} steps: {seconds:.1f} s, held-out loss {final.loss:.3f}, induction score {final.induction:.2f}")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--characters", type=int, default=40_000_000)
    options, _ = parser.parse_known_args()
    documents = built_in_documents() if options.corpus == "builtin" else rl.load_corpus(options.corpus)
    text = TextRows.of(cut_into_rows(draw_documents(documents, options.characters, 0), 8192, 128))
    small, large = (time_replacement(text, tokens) for tokens in (1_000_000, 10_000_000))
    print(f"ten times the tokens take {large / small:.1f}× the time")
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    time_training(text, options.steps, torch.device(options.device))


if __name__ == "__main__":
    main()
