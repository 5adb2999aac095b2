"""Score the loop detector beside other systems' rules, and time it.

A labelled file is JSON Lines with `text` and `label` ("loop", "unsure", or anything else for no loop), and perhaps
`kind`, `prompt` and `finish_reason`. Without a file, only the timings are made.
"""

import argparse
import gzip
import hashlib
import json
import random
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
from detector_peers import PEERS, PIECE

import replication_lib as rl
from replication_lib.stats import percentile_interval, resampled_means

SEED = 0
OURS, STREAM = "find_loops", "LoopWatcher"


def part_of(request: str) -> str:
    """Split by a seeded hash of the request, so that answers to one request stay together."""
    return "held-out" if hashlib.sha256(f"{SEED}:{request}".encode()).digest()[0] % 2 else "tuning"


def read(path: Path, parts: list[str]) -> pd.DataFrame:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as file:
        records = [json.loads(line) for line in file if line.strip()]
    columns = ("text", "label", "kind", "prompt", "finish_reason")
    texts = pd.DataFrame([{name: record.get(name) or "" for name in columns} for record in records], columns=columns)
    texts["request"] = texts.prompt.where(texts.prompt != "", texts.text)
    texts["part"] = texts.request.map(part_of)
    return texts[texts.part.isin(parts) & (texts.label != "unsure")]


def whole_texts(texts: pd.DataFrame, exact_only: bool = False) -> pd.Series:
    rows = texts.itertuples()
    loops = (
        rl.find_loops(row.text, row.prompt, finish_reason=row.finish_reason, exact_only=exact_only) for row in rows
    )
    return pd.Series(map(bool, loops), texts.index)


def watched(text: str, prompt: str = "") -> int | None:
    watcher = rl.LoopWatcher(prompt)
    starts = range(0, len(text), PIECE)
    return next((min(len(text), start + PIECE) for start in starts if watcher.feed(text[start : start + PIECE])), None)


def streamed(texts: pd.DataFrame) -> pd.Series:
    return pd.Series(map(watched, texts.text, texts.prompt), texts.index, dtype=float)


def word_pairs(text: str) -> bool:
    """A simple rule to beat: an exact loop, or 80% of the last 150 word pairs stood earlier."""
    words, first = re.findall(r"\w+", text.lower()), dict[tuple[str, str], int]()
    stood = [first.setdefault((words[place], words[place + 1]), place) < place for place in range(len(words) - 1)]
    return sum(stood[-150:]) >= 120 or bool(rl.find_loops(text, exact_only=True))


def f1(flagged: pd.Series, loops: pd.Series) -> float:
    return 2 * (flagged & loops).sum() / max(1, flagged.sum() + loops.sum())


def lead(ours: pd.Series, theirs: pd.Series, loops: pd.Series, requests: pd.Series) -> str:
    """Our F1 minus theirs, with a 95% interval from resampling whole requests, the same for both."""
    counts = pd.DataFrame(dict(enumerate([ours & loops, ours, theirs & loops, theirs, loops]))).astype(float)
    our_hits, our_flags, their_hits, their_flags, real = resampled_means(counts, requests, SEED).T
    leads = 2 * our_hits / (our_flags + real).clip(1e-9) - 2 * their_hits / (their_flags + real).clip(1e-9)
    low, high = percentile_interval(leads, requests.nunique())
    return f"{f1(ours, loops) - f1(theirs, loops):+.2f} ({low:+.2f} to {high:+.2f})"


def best_settings(tuning: pd.DataFrame) -> dict[str, str]:
    """Tune each peer on the same texts as we were."""
    loops = tuning.label == "loop"
    return {
        peer: max(settings, key=lambda name: f1(tuning.text.map(settings[name]).notna(), loops))
        for peer, settings in PEERS.items()
    }


def scores(texts: pd.DataFrame, chosen: dict[str, str]) -> pd.DataFrame:
    loops = texts.label == "loop"
    alarms = {STREAM: streamed(texts)} | {peer: texts.text.map(PEERS[peer][name]) for peer, name in chosen.items()}
    flags = {OURS: whole_texts(texts)} | {rule: places.notna() for rule, places in alarms.items()}
    flags |= {"exact only": whole_texts(texts, exact_only=True), "word pairs": texts.text.map(word_pairs)}
    rows = {}
    for rule, flagged in flags.items():
        row = {"F1": f"{f1(flagged, loops):.3f}"}
        row["our lead"] = "" if rule == OURS else lead(flags[OURS], flagged, loops, texts.request)
        row |= {f"{kind or 'loops'} /{len(of)}": of.sum() for kind, of in flagged[loops].groupby(texts.kind)}
        row[f"false alarms /{(~loops).sum()}"] = (flagged & ~loops).sum()
        # Each rule finds other loops, so the delays are compared on those that both found.
        if rule in alarms and (both := loops & flagged & flags[STREAM]).any():
            row["median characters to the alarm"] = f"{alarms[rule][both].median():,.0f}"
            row["the watcher's, on the same loops"] = f"{alarms[STREAM][both].median():,.0f}"
        rows[rule] = row
    return pd.DataFrame.from_dict(rows, orient="index").fillna("")


def flagged_shares(texts: pd.DataFrame, chosen: dict[str, str], stream: bool) -> pd.DataFrame:
    flags = {OURS: whole_texts(texts), "exact only": whole_texts(texts, exact_only=True)}
    if stream:
        flags[STREAM] = streamed(texts).notna()
        flags |= {peer: texts.text.map(PEERS[peer][name]).notna() for peer, name in chosen.items()}
    table = pd.DataFrame(flags)
    parts = {**dict(iter(table.groupby(texts.part))), "all": table}
    return pd.DataFrame(
        {
            f"{part} /{len(of):,}": [f"{of[rule].sum()} ({of[rule].mean():.2%})" for rule in flags]
            for part, of in parts.items()
        },
        index=list(flags),
    )


def cpu_seconds(work: Callable[[str], object], texts: list[str]) -> float:
    def once() -> float:
        started = time.process_time()
        for text in texts:
            work(text)
        return time.process_time() - started

    return min(once(), once())


def a_fifth_looping(human: str, count: int) -> Iterator[str]:
    """Yield texts of 2,000 characters."""
    rng = random.Random(SEED)
    for number in range(count):
        start, onset, period = rng.randrange(len(human) - 2000), rng.randrange(1000), rng.randrange(5, 200)
        text = human[start : start + 2000]
        yield text if number % 5 else (text[:onset] + text[onset : onset + period] * 400)[:2000]


def timings(human: str) -> None:
    rng, texts = random.Random(SEED), list(a_fifth_looping(human, 2000))
    ours, exact = cpu_seconds(rl.find_loops, texts), cpu_seconds(partial(rl.find_loops, exact_only=True), texts)
    print(f"\n2,000 characters, a fifth looping: {ours / 2:.2f} ms a text, {ours / exact:.1f}× exact only")
    words = human[:5000].split()
    long_texts = {
        "human": human,
        "one letter": "a" * 10**6,
        "near-loops": "".join("a" * rng.randrange(1, 900) + "b" for _ in range(3000)),
        "counting": "".join(f"{number}. Apple\n" for number in range(10**5)),
        "template": "".join(f"And after that we spoke of {rng.choice(words)}.\n" for _ in range(40_000)),
        "many short counts": "".join(f"{words[n // 40 % len(words)]} {n} is done.\n" for n in range(10**5)),
    }
    for name, text in long_texts.items():
        short, long = (cpu_seconds(rl.find_loops, [text[:length]]) for length in (10**5, 10**6))
        print(f"a million characters, {name}: {long:.2f} s, {long / short:.0f}× a tenth of them")
    for length in (2000, 40_000, 400_000):
        seconds = cpu_seconds(partial(feed_all, piece=4), [human[:length]])
        print(f"the watcher, on {length:,} characters: {1e6 * seconds * 4 / length:.0f} µs for a piece of 4")


def feed_all(text: str, piece: int) -> None:
    watcher = rl.LoopWatcher()
    for start in range(0, len(text), piece):
        watcher.feed(text[start : start + piece])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--labelled", type=Path, help="outputs with labels")
    parser.add_argument("--ordinary", type=Path, help="answers that seldom loop: every rule reads them")
    parser.add_argument("--documents", type=Path, help="long human texts: only find_loops reads them")
    parser.add_argument("--tuning-only", action="store_true", help="leave the held-out part unread, to tune a rule")
    parser.add_argument("--corpus", default="builtin", help="the human text of the timings")
    options, _ = parser.parse_known_args()
    parts, chosen = ["tuning"] if options.tuning_only else ["tuning", "held-out"], {}
    if options.labelled:
        texts = read(options.labelled, parts)
        if not {"loop"} < set(texts.label[texts.part == "tuning"]):
            parser.error(f'{options.labelled} needs more texts: some labelled "loop", and some labelled otherwise.')
        chosen = best_settings(texts[texts.part == "tuning"])
        print("The peers were made for their own inputs. Each has its best setting on the tuning part:")
        print(*(f"  {peer}: {name}" for peer, name in chosen.items()), sep="\n")
        for part, of in texts.groupby("part"):
            print(f"\n{part}: {len(of)} texts, {of.request.nunique()} requests\n{scores(of, chosen).to_string()}")
    for path, stream in ((options.ordinary, True), (options.documents, False)):
        if path:
            print(f"\nFlagged in {path.name}\n{flagged_shares(read(path, parts), chosen, stream).to_string()}")
    if not (options.labelled or options.ordinary or options.documents):
        timings("\n".join(rl.load_corpus(options.corpus)))


if __name__ == "__main__":
    main()
