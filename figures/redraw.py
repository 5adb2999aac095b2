"""Redraw this folder's pictures from its tables, after taking new tables from a run if one is named."""

import argparse
import json
from pathlib import Path

import pandas as pd

from replication_lib.figures.confidence import curves_figure, differences_figure
from replication_lib.figures.loops import shares_figure

FOLDER = Path(__file__).parent / "pythia-70m"
SOURCE = "pythia-70m on a sample of the Pile (not MiniPile, and not in the Pile’s proportions)"
# Aggregates only: the other tables of a run hold the corpus's text.
TABLES = (
    "outcome_shares",
    "icl_shares",
    "confidence_curves",
    "confidence_curves_cohort",
    "confidence_differences",
    "confidence_growth",
)


def take_tables(run_folder: Path) -> None:
    run = json.loads((run_folder / "manifest.json").read_bytes())["run"]
    run["settings"]["corpus"] = Path(run["settings"]["corpus"]).name
    tables = {name: pd.read_parquet(run_folder / "tables" / f"{name}.parquet") for name in TABLES}
    (FOLDER / "run.json").write_text(json.dumps(run, indent=2) + "\n", encoding="utf-8")
    for name, table in tables.items():
        table.to_csv(FOLDER / f"{name}.csv", index=False, float_format="%.6g")


def redraw() -> None:
    tables = {name: pd.read_csv(FOLDER / f"{name}.csv") for name in TABLES}
    figures = {
        "outcomes": shares_figure(tables["outcome_shares"], tables["icl_shares"], SOURCE),
        "confidence": curves_figure(tables["confidence_curves"], "Confidence in the next copy: all pairs", SOURCE),
        "confidence_cohort": curves_figure(
            tables["confidence_curves_cohort"], "Confidence in the next copy: the fixed cohort", SOURCE
        ),
        "confidence_differences": differences_figure(tables["confidence_differences"], SOURCE),
    }
    for name, figure in figures.items():
        figure.write_image(FOLDER / f"{name}.png", width=1000, height=figure.layout.height)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, metavar="DIR", help="a finished run of pythia-70m on the Pile sample")
    if run_folder := parser.parse_args().run:
        take_tables(run_folder)
    redraw()
