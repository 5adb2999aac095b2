"""Runs on chat models, in half precision, and on the families whose heads need more than a sum."""

import json

import pytest
from families import FAMILIES, save_model
from helpers import ROOT, loops_table, run_here
from transformers import AutoTokenizer

import replication_lib as rl
from replication_lib.runs.run import Run

REQUEST = "Translate into German: 'I would like to book a table for two people at eight tonight.'"
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}|{% endfor %}"
    "assistant:{% if enable_thinking is false %} (no thinking){% endif %}"
)


@pytest.fixture
def chat(save_tiny_model, tmp_path):
    folder = save_tiny_model("llama", max_position_embeddings=256)
    AutoTokenizer.from_pretrained(folder, chat_template=TEMPLATE).save_pretrained(folder)
    (tmp_path / "requests.txt").write_text(REQUEST)
    given = {"model": folder, "corpus": str(tmp_path / "requests.txt"), "out": tmp_path / "run"}
    return given | {"profile": "smoke", "chat": "true", "max_new_tokens": 2}


def read(settings):
    run = rl.open_run(settings)
    return run.vocabulary.decode(run.loops().prompt_ids[0])


def test_a_chat_run_reads_whole_requests_with_its_system_prompt_and_options(chat):
    assert read(chat) == f"user: {REQUEST}|assistant:"
    assert read(chat | {"prompt_characters": 9}) == "user: Translate|assistant:"
    options = {"system_prompt": "Be brief.", "template_options": "enable_thinking=False"}
    assert read(chat | options) == f"system: Be brief.|user: {REQUEST}|assistant: (no thinking)"


def test_a_chat_folder_that_was_begun_with_cut_requests_resumes_so_and_says_it(chat, capsys):
    cut = read(chat | {"prompt_characters": 50})
    manifest = json.loads((chat["out"] / "manifest.json").read_text())
    del manifest["run"]["settings"]["system_prompt"]
    (chat["out"] / "manifest.json").write_text(json.dumps(manifest))
    assert read(chat) == read(chat) == cut
    assert "50 characters" in capsys.readouterr().err


def test_half_precision_that_strays_is_on_every_page(tmp_path):
    run_here(tmp_path, "--dtype=bfloat16", "--prompts=2", "--max-new-tokens=3", "--only", "01_loops", "02_confidence")
    drift = rl.load_run(tmp_path).tables["precision"].drift.item()
    pages = list(tmp_path.glob("report/*.html"))
    assert drift > 0.05
    assert [f"{drift:.1%}" in page.read_text() for page in pages] == [True] * 4


@pytest.mark.parametrize("family", ["Gemma 4", "Qwen3.5"])
def test_the_pages_on_heads_run_through_norms_caps_and_headless_layers(family, tmp_path, monkeypatch):
    save_model(tmp_path / "model", *FAMILIES[family])
    # A random model does not loop, so it is given loops to read.
    loops = loops_table(*(([5, 6], [9, *[unit, 20, 30] * 8]) for unit in range(40, 44)))
    monkeypatch.setattr(Run, "loops", lambda run: loops.assign(prompt=run.prompts[:4]))
    monkeypatch.setattr(Run, "model", rl.load_model(tmp_path / "model", device="cpu"))
    sizes = ["--prompt-characters=12", "--max-new-tokens=24", "--ablation-tokens=20", "--remedy-tokens=24"]
    sizes += ["--lens-prompts=10", "--lens-positions=prompt", "--remedies=dry=0.8"]
    pages = ["03_heads", "03_scripts", "05_ablation", *(path.stem for path in ROOT.glob("notebooks/05_why*"))]
    run_here(tmp_path / "run", "--model", tmp_path / "model", *sizes, "--only", *pages)
    tables = rl.load_run(tmp_path / "run").tables
    measures = {
        "contrast_prompt": "contrast",
        "script_contrast": "contrast",
        "head_effects": "effect",
        "patches": "effect",
    }
    for name, column in (measures | {"neuron_effects": "effect", "head_targets": "previous"}).items():
        assert tables[name][column].abs().max() > 0, name
