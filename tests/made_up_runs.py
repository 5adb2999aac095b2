"""Made-up tables. With no arguments, each is as the sources say it should be."""

import json
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from helpers import ROOT

from replication_lib.runs.folder import RunFolder
from replication_lib.runs.settings import Settings
from replication_lib.runs.stored import StoredRun
from replication_lib.stats import exact_share
from replication_lib.store import to_bytes

HEADS = [f"L{layer}H{head}" for layer in range(5) for head in range(5)]
NINE = ["/".join(pair) for pair in product(["kept", "uniform", "observed"], repeat=2)]
PROBES = ["uniform", "observed", "real"]


@dataclass(frozen=True)
class MadeUpRun(StoredRun):
    held: dict
    edited: tuple = ()

    def table(self, name):
        return self.held.get(name)


def made_up_run(size, tables, *, label=None, fingerprint="pile", documents=9000, edited=(), **settings):
    settings = Settings(**{"model": f"EleutherAI/pythia-{size}"} | settings).model_dump()
    counts = {"documents": documents, "blank_prompts": 1, "duplicate_prompts": 1, "prompts": 128}
    description = {"settings": settings, "model": {"revision": size}, "corpus": {"fingerprint": fingerprint} | counts}
    return MadeUpRun(label or size, None, description, tables, edited)


def published_run(name, path, tables=(), **settings):
    """Store some of the tables in figures/NAME as a run folder, with no model and no kernel."""
    description = json.loads((ROOT / "figures" / name / "run.json").read_bytes())
    description["settings"] |= settings
    folder = RunFolder(path)
    for table in tables:
        content = to_bytes(pd.read_csv(ROOT / "figures" / name / f"{table}.csv"))
        folder.write(description, f"tables/{table}.parquet", content)
    return path


def noisy(values, spread):
    return values + np.random.default_rng(0).normal(0, spread, len(values))


def grid(pairs, cycles, **more):
    table = pd.DataFrame(
        product(range(pairs), ["natural", "icl"], cycles, *more.values()), columns=["pair", "condition", "cycle", *more]
    )
    return table.assign(unit=(table.pair // 2).astype(str), copies_in_context=table.cycle + (table.condition == "icl"))


def _shares(measures, share, n):
    value, low, high = exact_share(share * n, n)
    return pd.DataFrame({"measure": measures, "n": n, "share": value, "low": low, "high": high})


def loops(share, n=1000):
    return {"outcome_shares": _shares(["not_no_cycle", "sustained"], share, n)}


def icl(share=1, n=1000):
    return {"icl_shares": _shares(["not_no_cycle", "same_cycle"], share, n)}


def periods(mean, spread=1):
    return {"pairs": pd.DataFrame({"period": noisy(np.full(40, mean), spread), "unit": range(40)})}


def confidence(rise=0.4, fall=1, lead=0.1, late_lead=0, spread=0.01):
    table = grid(40, range(10))
    progress, natural = np.minimum(table.cycle, 4) / 4, table.condition == "natural"
    probability = 0.4 + rise * progress + natural * np.where(table.cycle < 3, lead, late_lead)
    return {
        "confidence": table.assign(probability=noisy(probability, spread), entropy=noisy(2 - fall * progress, 0.01))
    }


def contrast(spread=0.005, **changes):
    """A head has (Natural, ICL) contrast, which it reaches at (Natural's, ICL's) cycle. Before that it has none."""
    heads = {"L4H4": (0.15, 0.15, 2, 1), "L1H0": (0.12, 0, 1, 1), "L1H1": (0, 0.9, 1, 1), "L2H0": (0, -0.18, 1, 4)}
    table = grid(40, range(10), head=HEADS)
    values = np.zeros(len(table))
    for head, (natural, icl, natural_from, icl_from) in (heads | changes).items():
        for condition, level, start in [("natural", natural, natural_from), ("icl", icl, icl_from)]:
            values[(table["head"] == head) & (table.condition == condition) & (table.cycle >= start)] = level
    return {"contrast_prompt": table.assign(contrast=noisy(values, spread), bias_only_contrast=0.0)}


def samples(pairs=60, top_p=0.8, repeats=1, mild=0.2, gain=0.3, lead=0.2, spread=0.01):
    table = grid(pairs, range(4), top_p=[0, 0.2, 0.4, 0.5, top_p])
    strong = 0.3 + (table.cycle >= 2) * (gain + lead * (table.condition == "icl"))
    # No rule reads p = 0 or 0.5, so these get values that would spoil any that did.
    rouge_l = np.select([table.top_p.isin([0.2, 0.4]), table.top_p == top_p], [mild, noisy(strong, spread)], 50)
    flags = table.pair < repeats * pairs
    return {"top_p_samples": table.assign(rouge_l=rouge_l, repeats=flags, still_looping=flags)}


def shifts(offset=0.01, per_row=0.01, seeds=3):
    table = pd.DataFrame(product(NINE[1:], range(seeds)), columns=["condition", "seed"])
    worst = table.condition == "observed/kept"
    return {
        "synthetic_shifts": table.assign(
            offset_shift=worst * offset + table.seed / 1000, per_row_shift=worst * per_row + table.seed / 1000
        )
    }


def training(changes=(), seeds=3, previous_token=0.1, name="toy_results"):
    """A condition has a final performance and an onset."""
    models = dict.fromkeys(NINE, (0.001, None)) | {
        "kept/kept": (0.08, 2000),
        "uniform/kept": (0.38, 3000),
        "observed/kept": (0.11, 2000),
        "kept/observed": (0.15, 1000),
        "kept/uniform": (0.03, 1000),
    }
    rows = []
    for (condition, (performance, onset)), seed, step in product(
        (models | dict(changes)).items(), range(seeds), range(250, 4250, 250)
    ):
        formed, jitter = onset is not None and step >= onset, 1 + seed * NINE.index(condition) / 500
        values = [("performance", probe, performance * jitter * step / 4000) for probe in PROBES]
        values += [("induction", "L1H0", (0.7 if formed else 0.05) * jitter)]
        values += [("previous_token", "L0H0", (0.8 if onset else previous_token) * jitter)]
        rows += [(condition, seed, step, *value) for value in values]
    return {name: pd.DataFrame(rows, columns=["condition", "seed", "step", "measure", "subject", "value"])}


def planted(onset=2000, seeds=3):
    return training(dict.fromkeys(NINE, (0.1, onset)), seeds, name="toy_planted_results")


def mixes(slope=1, seeds=3, onset=1000):
    table = pd.DataFrame(product(range(9), range(seeds)), columns=["condition", "seed"])
    performance = {f"{probe}_performance": noisy(slope * table.condition, 1) for probe in PROBES}
    table = table.assign(divergence=table.condition, copy_accuracy=-table.condition, **performance)
    return training(seeds=seeds) | {"toy_mixes": table.assign(onset=onset)}
