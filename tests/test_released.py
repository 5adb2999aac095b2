"""What was written against the first release, or stored by it, still works."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from importlib import import_module

import pandas as pd
import pytest
from helpers import ROOT, assert_same_tables, run_here
from in_process import execute

import replication_lib as rl
from replication_lib.compat.moved import MOVED
from replication_lib.runs.settings import PROFILES, Settings
from replication_lib.studies.claims import BY_SCRIPTS, SCRIPTS

RELEASE = "a7b683b"
SCORECARD = ("scorecard", "scorecard_evidence")
# The release's own command, with its notebooks executed in one process, on shards that are already there.
RUN_RELEASED = """
import json, shutil, sys
import in_process
from replication_lib.cli import main
from replication_lib.runs import execution, run, settings
from replication_lib.runs.folder import RunFolder

shards, out = sys.argv[1:]
RunFolder(out).claim({})
shutil.copytree(shards, f"{out}/shards")
execution._execute = in_process.execute
assert main(["run", "--profile", "smoke", "--toy-explanations", "--out", out]) == 0
print(json.dumps({name: settings.resolve_settings({"profile": name}).model_dump() for name in settings.PROFILES}))
"""

pytestmark = pytest.mark.xdist_group("released")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("release")
    command = ["git", "-C", ROOT, "archive", "-o", folder / "code.tar", RELEASE, "replication_lib", "notebooks"]
    if not shutil.which("git") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip(f"this checkout has no history back to {RELEASE}")
    with tarfile.open(folder / "code.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def released_run(release, smoke_run):
    """A run folder that the release wrote, and its profiles."""
    command = [sys.executable, "-c", RUN_RELEASED, smoke_run[0] / "shards", release / "run"]
    result = subprocess.run(
        command, cwd=release, env=os.environ | {"PYTHONPATH": str(ROOT / "tests")}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return release / "run", json.loads(result.stdout.splitlines()[-1])


def test_a_smoke_runs_tables_are_the_releases_and_its_shards_keep_their_names(released_run, smoke_run):
    theirs, ours = ({path.name for path in run[0].glob("shards/*/*.parquet")} for run in (released_run, smoke_run))
    assert theirs == ours
    assert assert_same_tables(released_run[0], smoke_run[0], but=SCORECARD) > 60


def test_the_scorecard_differs_from_the_releases_only_by_the_scripts_and_by_which_rule_decides(released_run, smoke_run):
    def older(run, name):
        table = pd.read_parquet(run[0] / "tables" / f"{name}.parquet")
        if name == "scorecard":
            new = table.claim.isin(["P6", "P7", "P8", "P9", "P10"]) | (table.rule == BY_SCRIPTS)
        else:
            new = table.quantity.str.startswith(SCRIPTS)
        return table[~new].reset_index(drop=True)

    for name in SCORECARD:
        assert len(older(released_run, name)) > 20
        pd.testing.assert_frame_equal(older(released_run, name), older(smoke_run, name))


def test_every_released_flag_and_parameter_keeps_its_name_and_its_value_in_each_profile(released_run):
    for profile, values in released_run[1].items():
        assert values.items() <= Settings(profile=profile, **PROFILES[profile]).model_dump().items()


def test_a_released_folder_opens_whole_and_resumes_under_the_old_sections_name(released_run, tmp_path):
    out = shutil.copytree(released_run[0], tmp_path / "run")
    stored = rl.load_run(out)
    assert {*stored.tables} == {path.stem for path in out.glob("tables/*")}
    pd.testing.assert_frame_equal(
        stored.tables["outcome_shares"], pd.read_parquet(out / "tables/outcome_shares.parquet")
    )
    assert len(stored.figures) > 30

    shards = {*out.glob("shards/*/*.parquet")}
    run_here(out, "--toy-explanations", "--only", "05_interventions")
    assert {path.parent.name for path in {*out.glob("shards/*/*.parquet")} - shards} <= {"head_check"}
    pages = {path.stem for path in out.glob("report/0*.html")}
    assert pages == {path.stem for path in out.glob("notebooks/*")} >= {"01_loops", "05_ablation", "05_remedies"}
    assert "05_interventions" not in pages
    assert_same_tables(released_run[0], out, but=SCORECARD)


def test_the_released_notebooks_run_on_todays_library(release, smoke_run, tmp_path):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    shutil.rmtree(out / "tables")
    run_here(out, "--toy-explanations", "--notebooks", release / "notebooks")
    assert assert_same_tables(out, smoke_run[0], but=SCORECARD) > 60  # they store none of the scripts' evidence
    assert (out / "report" / "05_interventions.html").exists()

    parameters = {"model": "EleutherAI/pythia-14m", "prompt": "a b a b a b", "max_new_tokens": 24}
    assert execute(release / "notebooks" / "explore.ipynb", parameters).cells[-1].outputs


def test_the_notebook_with_the_old_name_runs_both_halves(smoke_run, tmp_path):
    out = shutil.copytree(smoke_run[0], tmp_path / "run")
    shutil.rmtree(out / "tables")
    execute(ROOT / "notebooks" / "05_interventions.ipynb", {"profile": "smoke", "out": str(out), "toy_width": 32})
    assert {"contrast_agreement", "remedy_standings"} <= {path.stem for path in out.glob("tables/*")}
    assert_same_tables(out, smoke_run[0])


def test_every_released_module_imports_with_what_its_new_home_defines(release):
    for path in (release / "replication_lib").rglob("*.py"):
        name = ".".join(path.relative_to(release).with_suffix("").parts).removesuffix(".__init__")
        assert import_module(name).__name__ == name
    assert import_module("replication_lib.measures.intervals").wilson is import_module("replication_lib.stats").wilson
    assert len(MOVED) > 60
