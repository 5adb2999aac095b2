"""Time `repetition-lab scan` on many texts, a fifth of them looping, and the detector on ever longer ones."""

import json
import os
import random
import tempfile
from functools import partial
from pathlib import Path

from commands import watched
from common import argument_parser, timed

import replication_lib as rl
from replication_lib.detect.detection import find_loops

CHARACTERS = 2000


def scan_cost(program: Path | None, path: Path, out: Path) -> tuple[float, float, int]:
    """Return the seconds on the clock and on the processor, and the peak bytes."""
    before = os.times()
    seconds, peak = watched("scan", path, "--out", out, program=program)
    after = os.times()
    return seconds, after.children_user + after.children_system - before.children_user - before.children_system, peak


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--texts", type=int, default=100_000)
    parser.add_argument("--peer", type=Path, metavar="CHECKOUT", help="also time the command in this folder's .venv")
    options, _ = parser.parse_known_args()
    programs: dict[str, Path | None] = {"this checkout": None}
    if options.peer:
        programs["the peer"] = options.peer / ".venv" / "bin" / "repetition-lab"
        if not (options.peer / ".venv").is_dir():
            parser.error(f"{options.peer} has no .venv. Set one up there with make.")
    human, rng = "\n".join(rl.load_corpus(options.corpus)), random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texts.jsonl")
        with path.open("w", encoding="utf-8") as file:
            for number in range(options.texts):
                start, onset, period = (
                    rng.randrange(len(human) - CHARACTERS),
                    rng.randrange(1000),
                    rng.randrange(5, 200),
                )
                text = human[start : start + CHARACTERS]
                looping = text[:onset] + text[onset : onset + period] * (CHARACTERS // period + 1)
                file.write(json.dumps({"text": text if number % 5 else looping[:CHARACTERS]}) + "\n")
        costs = {name: scan_cost(program, path, Path(folder, name)) for name, program in programs.items()}
    print(f"{options.texts:,} texts of {CHARACTERS:,} characters")
    for name, (seconds, processor, peak) in costs.items():
        print(f"{name}: {seconds:.1f} s, {processor:.1f} s of processor time, {peak / 1e9:.2f} GB")
    if options.peer:
        print(f"processor time: {costs['this checkout'][1] / costs['the peer'][1]:.2f}× the peer's")
    near_loops = "".join("a" * rng.randrange(1, 900) + "b" for _ in range(3000))
    for name, text in {"human": human, "one letter": "a" * 10**6, "near-loops": near_loops}.items():
        short, long = (timed(partial(find_loops, text[:length]))[1] for length in (10**5, 10**6))
        print(f"a million characters, {name}: {long:.2f} s, {long / short:.0f}× a tenth of them")


if __name__ == "__main__":
    main()
