"""Redraw the pictures, the scorecard and the results’ tables from those here, after taking a run’s if one is named."""

import argparse
import json
import shutil
from pathlib import Path, PurePath

import pandas as pd
import plotly.graph_objects as go
from pictures import PICTURES, TABLES, StoredTables
from results_page import RESULTS, results_page
from scorecard_page import PAGE, scorecard_page
from why_page import FOLDER, WHY, WHY_TABLES, why_page, why_pictures

from replication_lib.report.theme import fit
from replication_lib.runs.stored import labelled_runs
from replication_lib.studies.scorecard.declared import run_evidence

FIGURES = Path(__file__).parents[1] / "figures"


def take_tables(run_folder: Path, name: str | None, why: bool = False, only: str = "") -> None:
    """Replace a folder here with the run's aggregate tables. Its others hold the corpus's text, and are left."""
    (run,) = labelled_runs([run_folder])
    published = [StoredTables(path.parent) for path in FIGURES.glob("*/scorecard_evidence.csv")]
    corpora = {stored.description["corpus"]["fingerprint"] for stored in published}
    if only != "toy_outcomes" and corpora - {run.description["corpus"]["fingerprint"]}:  # that one has no picture
        raise SystemExit(f"{run_folder} is not a run on the Pile sample, which every caption here names.")
    tables = {table: run.table(table) for table in (WHY_TABLES if why else TABLES) if table.startswith(only)}
    if not why:
        # The toys' side runs depart from the post's method, so they are no evidence on its claims.
        tables["scorecard_evidence"] = None if only.startswith("toy") else run_evidence(run)
        if not only and (pairs := run.table("pairs")) is not None:
            tables["lengths"] = pairs[["period", "onset"]].assign(unit=pd.factorize(pairs.unit)[0])
    settings = run.description["settings"]
    settings["corpus"] = PurePath(settings["corpus"]).name
    folder = (FOLDER if why else FIGURES) / PurePath(name or settings["model"]).name
    if (folder / "run.json").exists():
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    (folder / "run.json").write_text(json.dumps(run.description, indent=2) + "\n", encoding="utf-8")
    for table, content in tables.items():
        if content is not None:
            content.to_csv(folder / f"{table}.csv", index=False, float_format="%.6g")


def redraw() -> None:
    for description in sorted(FIGURES.glob("*/run.json")):
        stored = StoredTables(description.parent)
        for name, (needed, draw) in PICTURES.items():
            if all(stored.has(table) for table in needed.split()):
                _write(draw(stored, *map(stored.read, needed.split())), stored.folder / f"{name}.png")
    for name, figure in why_pictures().items():
        _write(figure, FOLDER / f"{name}.png")
    WHY.write_text(why_page(), encoding="utf-8")
    PAGE.write_text(scorecard_page(), encoding="utf-8")
    for page in RESULTS:
        page.write_text(results_page(page), encoding="utf-8")


def _write(figure: go.Figure, path: Path) -> None:
    fit(figure, 1000).write_image(path, width=1000, height=figure.layout.height)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--run", type=Path, metavar="DIR", help="a finished run on the Pile sample")
    parser.add_argument("--name", help="the folder for its tables; by default, its model's name")
    parser.add_argument("--why", action="store_true", help="take only the tables behind docs/why.md")
    parser.add_argument("--only", default="", metavar="PREFIX", help="take only the tables whose names begin so")
    options = parser.parse_args()
    if options.run:
        take_tables(options.run, options.name, options.why, options.only)
    redraw()
