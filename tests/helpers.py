import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import nbformat
import pandas as pd
from in_process import execute

from replication_lib.cli import main
from replication_lib.loops.cycles import classify
from replication_lib.runs.kernel import Kernel

ROOT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
PYTHIA = "EleutherAI/pythia-14m"
GPT2 = "distilbert/distilgpt2"
SCRIPT_PROMPT = "<script>pwn()</script> $a$ is the best of the best"

PROMPTS = [
    "The committee met on Tuesday to discuss the",
    "def parse(line):\n    ",
    "A",
    "red green blue red green blue red green blue red green blue",
    "Follow us on Twitter and Facebook for more updates.",
    "Before <|endoftext|> after the end, the story goes",
    "猫が窓の外を見ている。",
    "1, 2, 3, 1, 2, 3, 1, 2, 3, 1, 2, 3, 4, 1, 2, 3, 1, 2, 3, 1,",
    "Copyright 2016 The Associated Press. All rights reserved. "
    "This material may not be published, broadcast, rewritten or redistributed.",
]


def smoke_command(out, *flags):
    return [BIN / "repetition-lab", "run", "--profile", "smoke", "--out", out, *flags]


def run_smoke(out, *flags):
    result = subprocess.run(smoke_command(out, *flags), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


def run_here(out, *flags, status=0):
    """Run the command with no new process."""
    with patch.object(Kernel, "execute", staticmethod(execute)):
        assert main(list(map(str, smoke_command(out, *flags)[1:]))) == status


def edited_copy(folder, notebook, old, new):
    """Copy the notebooks into a folder, make one edit, and return the folder."""
    copies = shutil.copytree(ROOT / "notebooks", folder / "copies", ignore=shutil.ignore_patterns("runs"))
    edited = nbformat.read(copies / f"{notebook}.ipynb", as_version=4)
    (cell,) = (cell for cell in edited.cells if old in cell.source)
    cell.source = cell.source.replace(old, new)
    nbformat.write(edited, copies / f"{notebook}.ipynb")
    return copies


def assert_same_tables(ours, theirs, but=()):
    """Find each of our tables among theirs, which may have more columns. Return how many there are."""
    paths = [path for path in (ours / "tables").iterdir() if path.stem not in but]
    for path in paths:
        first, second = pd.read_parquet(path), pd.read_parquet(theirs / "tables" / path.name)
        pd.testing.assert_frame_equal(first, second[first.columns], obj=path.name)
    assert paths
    return len(paths)


def numbers(said):
    """Return the numbers in a sentence or a block, but not those in a head's name."""
    found = re.findall(r"(?<![\w.])−?\d[\d,]*(?:\.\d+)?", getattr(said, "text", said))
    return [float(number.replace("−", "-").replace(",", "")) for number in found]


def snapshot(folder):
    """Identify every file, so that a rewrite shows even if its bytes are the same."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".lock")
    return {path: (path.stat().st_ino, path.stat().st_mtime_ns) for path in files}


def loops_table(*rows):
    """Make `generate`'s table from (prompt ids, generated ids)."""
    return pd.DataFrame(
        {"prompt": f"prompt {number}", "prompt_ids": prompt, "generated_ids": generated}
        | classify(generated, ended=False)._asdict()
        for number, (prompt, generated) in enumerate(rows)
    ).astype({"onset": "Int64", "period": "Int64"})


def watch_passes(monkeypatch):
    """Return a list that gains (the cache, the rows' starts, their tokens) at each of the decoder's passes."""
    from replication_lib.decoding import decoder

    def watched(model, cache, active, slots):
        passes.append((cache, [active[slot].cached for slot in slots], [active[slot].pending for slot in slots]))
        return extend(model, cache, active, slots)

    passes, extend = [], decoder._extend
    monkeypatch.setattr(decoder, "_extend", watched)
    return passes
