"""Redraw the published pictures and tables from the CSVs in figures/, after taking a run’s if one is named."""

import argparse
import json
import shutil
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
from plotly.graph_objects import Figure
from tables import FIGURES, read, unbeaten_scores, write_pages

import replication_lib as rl
from replication_lib.heads.names import PAPER_HEADS
from replication_lib.methods.toy.outcomes import FORMED
from replication_lib.scorecard.evidence import run_evidence

_PILE = "a sample of the Pile"
_CONDITIONS = "Natural is a loop that the model wrote, and ICL its repeated text given as a prompt."
_CYCLES = "Cycle: how far into the loop"
_WHY = [f"why/{name}" for name in ("pythia-70m", "gpt2", "SmolLM2-135M-Instruct")]


def take_tables(run_folder: Path, name: str | None, why: bool = False, only: str = "") -> None:
    """Replace a folder here with the run's tables of the kinds already published. Others hold the corpus's text."""
    run, parent = rl.load_run(run_folder), FIGURES / "why" if why else FIGURES
    published = [path.with_name("run.json") for path in FIGURES.glob("*/scorecard_evidence.csv")]
    corpora = {json.loads(path.read_bytes())["corpus"]["fingerprint"] for path in published}
    if only != "toy_outcomes" and corpora - {run.description["corpus"]["fingerprint"]}:  # that one has no picture
        raise SystemExit(f"{run_folder} is not a run on the Pile sample, which every caption here names.")
    tables = {path.stem: run.judged(path.stem) for path in parent.glob(f"*/{only}*.csv")}
    if not why:
        # These side runs depart from the sources' methods, so they are no evidence on their claims.
        tables["scorecard_evidence"] = None if only.startswith(("toy", "without")) else run_evidence(run)
        if not only and (pairs := run.judged("pairs")) is not None:
            tables["lengths"] = pairs[["period", "onset"]].assign(unit=pd.factorize(pairs.unit)[0])
    run.settings["corpus"] = PurePath(run.settings["corpus"]).name
    folder = parent / PurePath(name or run.settings["model"]).name
    if (folder / "run.json").exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(run.description, indent=2) + "\n", encoding="utf-8")
    for table, content in tables.items():
        if content is not None:
            content.to_csv(folder / f"{table}.csv", index=False, float_format="%.6g")


def pictures() -> dict[str, Figure]:
    """Return each picture by its path in figures/."""
    return dict([*_of_paper(), *_of_remedies(), *_of_toys(), *_of_toy_loops(), *_of_why()])


def _caption(rows: pd.DataFrame, noun: str) -> str:
    sizes = rows.groupby("model", sort=False).n.max()
    caption = f"Our run of {rl.listed(sizes.index)} on {_PILE}. Up to {rl.listed(f'{n:,}' for n in sizes)} {noun}."
    return f"{caption} {_CONDITIONS}" if "condition" in rows else caption


def _of_paper() -> Iterator[tuple[str, Figure]]:
    rows = read("confidence_curves", "pythia-1.4b").query("alignment == 'cycle'")
    title = "The paper’s Figure 1: confidence in the next copy"
    options: dict[str, Any] = {"series": "condition", "panels": "measure", "along_label": _CYCLES}
    yield "pythia-1.4b/confidence", rl.plot_means(rows, "step", title, _caption(rows, "pairs"), **options)

    ends = {"text": "By the paper’s text", "start_twice": "By its scripts"}
    rows = read("script_curves", "pythia-1.4b-scripts").query("step in @ends").replace({"step": ends})
    title = "The paper’s Figure 1, by its text and by its scripts"
    caption = _caption(rows, "pairs") + " The two methods start counting at different copies."
    figure = rl.plot_means(rows, "cycle", title, caption, facets="step", **options)
    yield "pythia-1.4b-scripts/script_ends", figure

    rows = read("contrast_curves", "pythia-1.4b-heads").query("condition in ('natural', 'icl')")
    title, caption = "The paper’s Figure 2: every head’s contrast, with its four in colour", _caption(rows, "pairs")
    options = {"series": "head", "facets": "condition", "named": PAPER_HEADS, "along_label": _CYCLES}
    label, theirs = "Contrast: how far a head favours the loop", {"about where the paper has them": 0.15}
    figure = rl.plot_means(rows, "cycle", title, caption, label=label, reference=theirs, **options)
    yield "pythia-1.4b-heads/contrast", figure

    sets = read("dissociation_sets", "pythia-1.4b-ablation")
    owners = sets.condition.map({"natural": "the heads picked for Natural", "icl": "the heads picked for ICL"})
    sets = sets.assign(lost=owners.where(sets.draw == 0, "random heads in the layers of " + owners))
    rows = sets[["heads", "lost"]].merge(read("set_effect_means", "pythia-1.4b-ablation"))
    title, caption = "What each set of heads costs each condition", _caption(rows, "held-out pairs")
    figure = rl.plot_means(rows, "lost", title, caption, series="condition", label="Fall in the log-odds of repeating")
    yield "pythia-1.4b-ablation/dissociation", figure

    measures = {"repeats": "Share that repeats", "rouge_l": "ROUGE-L with the unit"}
    for folder, number in {"pythia-1.4b-top-p": 3, "pythia-70m": 9}.items():
        rows = read("top_p_surfaces", folder).query("alignment == 'cycle' and measure in @measures")
        rows = rows.replace({"measure": measures}).rename(columns={"step": "Cycle"})
        title, caption = f"The paper’s Figure {number}: what top-p sampling does", _caption(rows, "pairs")
        options = {"series": "Cycle", "panels": "measure", "facets": "condition", "along_label": "Top-p"}
        yield f"{folder}/top_p", rl.plot_means(rows, "top_p", title, caption, same_scale=True, **options)


def _of_remedies() -> Iterator[tuple[str, Figure]]:
    measures = {"stopped": "Loops stopped", "copied": "Wanted copies right", "ended": "Ended early"}
    rows = unbeaten_scores("pythia-70m").query("measure in @measures").replace({"measure": measures})
    title, caption = "The leading remedies, each at its best strength", _caption(rows, "held-out cases")
    figure = rl.plot_means(rows, "setting", title, caption, facets="measure", style=".0%", same_scale=True)
    yield "pythia-70m/contest", figure


def _of_toys() -> Iterator[tuple[str, Figure]]:
    caption = f"Toy models on {_PILE}. Bands: the lowest and the highest of {{}} seeds."
    rows = read("toy_performance", "toy").query("condition != 'no_repeats'")
    rows[["repeated", "other"]] = rows.condition.str.split("/", expand=True)
    fates = {"kept": "kept", "uniform": "redrawn uniformly", "observed": "redrawn as often as seen"}
    rows = rows.assign(repeated="Repeats " + rows.repeated.map(fates), other="other tokens " + rows.other.map(fates))
    rows = rows.replace({"probe": {"uniform": "Uniform probe", "observed": "Observed probe", "real": "Real repeats"}})
    title = "The post’s training curves: the probability of the right token"
    options: dict[str, Any] = {
        "series": "other",
        "panels": "probe",
        "facets": "repeated",
        "along_label": "Training step",
    }
    yield "toy/performance", rl.plot_means(rows, "step", title, caption.format(rows.seeds.max()), **options)

    rows = read("toy_planted_scores", "toy-explanations").query("measure == 'induction' and layer == layer.max()")
    title, caption = "With a previous-token head from the start", caption.format(rows.seeds.max())
    options = {"series": "condition", "label": "Best induction score", "along_label": "Training step"}
    caption += " A text is named for what became of its repeated tokens, and then of the others."
    yield (
        "toy-explanations/planted",
        rl.plot_means(rows, "step", title, caption, reference={"onset": FORMED}, **options),
    )


def _of_toy_loops() -> Iterator[tuple[str, Figure]]:
    measures = {"loops": "Share of texts that loop", "tightening": "Tightening", "induction": "Induction score"}
    texts = {"kept/kept": "trained on real text", "no_repeats": "trained on it with its repeats removed"}
    curves = read("toy_loop_curves", "toy-loops").query("without == '' and condition in @texts")
    rows = pd.concat(curves[curves.measure == name].assign(measure=label) for name, label in measures.items())
    rows = rows.replace({"condition": texts})
    caption = f"Toy models on {_PILE}, over {rows.n.max()} seeds. Tightening: how much likelier a loop’s last copy is "
    caption += "than its first. Induction score: how far a head has learnt to copy."
    options: dict[str, Any] = {"series": "condition", "panels": "measure", "along_label": "Training step"}
    yield "toy-loops/loops", rl.plot_means(rows, "step", "Loops come first, and tighten later", caption, **options)


def _of_why() -> Iterator[tuple[str, Figure]]:
    def drawn(rows: pd.DataFrame, along: str, series: str, title: str, label: str) -> Figure:
        return rl.plot_means(rows, along, title, _caption(rows, "texts"), series=series, panels="model", label=label)

    along = "Tokens from the start of the repeat"
    rows = read("entry_curves", *_WHY).query("measure == 'probability'").rename(columns={"offset": along})
    rows["place"] = rows.enters.map({True: "the entry into a loop", False: "a repeat that did not become a loop"})
    yield "why/entry", drawn(rows, along, "place", "The entry into a loop", "Probability")
    rows = read("patch_moves", *_WHY).query("direction == 'into_icl' and part != 'embeddings'")
    rows = rows.replace({"ATTN": "attention"})
    yield (
        "why/patching",
        drawn(
            rows,
            "layer",
            "part",
            "How much surer ICL gets, with one layer’s output copied in from Natural",
            "Rise in probability",
        ),
    )
    rows = read("mlp_effect_means", *_WHY).query("layer > 0").replace({"condition": {"wanted": "wanted copies"}})
    figure = drawn(rows, "layer", "condition", "Switching off each MLP after the first", "Fall in log-odds")
    yield "why/mlps", figure.update_xaxes(dtick=1, row=1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, metavar="DIR", help="a finished run on the Pile sample")
    parser.add_argument("--name", help="the folder for its tables; by default, its model's name")
    parser.add_argument("--why", action="store_true", help="take only the tables behind figures/why.md")
    parser.add_argument("--only", default="", metavar="PREFIX", help="take only the tables whose names begin so")
    arguments = parser.parse_args()
    if arguments.run:
        take_tables(arguments.run, arguments.name, arguments.why, arguments.only)
    for path, picture in pictures().items():
        picture.write_image(FIGURES / f"{path}.png", width=1000, height=picture.layout.height)
    write_pages()
