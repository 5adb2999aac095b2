"""Time `repetition-lab scan` on many texts, a fifth of them looping."""

import argparse
import json
import os
import tempfile
from pathlib import Path

from commands import watched
from detectors import a_fifth_looping

import replication_lib as rl


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpus", default="builtin")
    parser.add_argument("--texts", type=int, default=100_000)
    options, _ = parser.parse_known_args()
    texts = a_fifth_looping("\n".join(rl.load_corpus(options.corpus)), options.texts)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "texts.jsonl")
        with path.open("w", encoding="utf-8") as file:
            file.writelines(json.dumps({"text": text}) + "\n" for text in texts)
        seconds, peak = watched("scan", path, "--out", Path(folder, "scan"))
    processor = os.times().children_user + os.times().children_system
    print(f"{options.texts:,} texts: {seconds:.1f} s, {processor:.1f} s of processor time, {peak / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
