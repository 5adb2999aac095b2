"""The paper's figures as its scripts compute them, against slow versions on plain transformers and TransformerLens."""

import nbformat
import pandas as pd
import pytest
import torch
from helpers import ROOT, loops_table, run_here
from transformer_lens.model_bridge import TransformerBridge

import replication_lib as rl
from replication_lib.methods.scripts import reading, texts
from replication_lib.methods.scripts.lenses import Recipe, train_lenses
from replication_lib.store import Store

CORPUS = ROOT.parent / "shared" / "data" / "pile_sample.jsonl.gz"
LAYER = 3
PROMPTS = [[510, 9353, 1313, 327], [42, 1158, 352], [1545, 2022, 9, 1282, 2262]]
RECIPE = {("scripts", 1): Recipe("scripts", every_token=True, length=4, seed=1)}


def from_notebook(name, **settings):
    """Return one of the notebook's functions."""
    cells = nbformat.read(ROOT / "notebooks" / "03_scripts.ipynb", as_version=4).cells
    names = vars(texts) | vars(reading) | {"context_length": 99, "most_cycles": 2} | settings
    exec(next(cell.source for cell in cells if cell.source.startswith(f"def {name}(")), names)
    return names[name]


@pytest.fixture
def pair():
    loops = loops_table(([7, 8], [9, *[1, 2, 3] * 2, 1, 2, 3, 1]))
    return next(texts.with_texts(rl.build_pairs(loops), loops).itertuples())


def test_each_difference_moves_figure_1s_windows_as_it_should(pair):
    def read(condition, *made):
        """Return the tokens at each window's positions, and where the first one stands."""
        found = [one for one in from_notebook("windows", max_new_tokens=11)(pair, made) if one.condition == condition]
        return [list(one.text[one.positions]) for one in found], found[0].positions.start

    assert read("natural", "text") == ([[9, 1, 2], [3, 1, 2]], 2)
    assert read("icl", "text") == ([[3, 1, 2], [3, 1, 2]], 2)
    assert read("natural", "later") == read("icl", "later") == ([[1, 2, 3], [1, 2, 3]], 3)
    assert read("icl", "later", "first_copy") == ([[1, 2, 3], [1, 2, 3]], 0)
    assert read("natural", "later", "last_period") == ([[2, 3, 1], [2, 3, 1]], 4)
    assert read("natural", "later", "last_period", "start_twice") == ([[3, 1, 2], [3, 1]], 8)


def test_each_difference_scores_the_token_and_the_place_that_it_should(pair):
    def read(condition, *made):
        found = [one for one in from_notebook("places")(pair, made, 99) if one.condition == condition]
        return [(list(one.text[: one.position + 1]), one.target) for one in found]

    assert read("natural", "text") == [([7, 8, 9], 1), ([7, 8, 9, 1, 2, 3], 1)]
    assert read("icl", "text") == [([1, 2, 3], 1), ([1, 2, 3] * 2, 1)]
    assert read("natural", "last_period") == [([7, 8, 9, 1], 2), ([7, 8, 9, 1, 2, 3, 1], 2)]
    assert read("natural", "last_period", "second_token")[0] == ([7, 8, 9, 1, 2], 3)
    assert read("natural", "last_period", "second_token", "prompt_twice")[0] == ([7, 8, 7, 8, 9, 1, 2], 3)
    assert read("icl", "last_period", "second_token", "prompt_twice") == [([2, 3, 1], 2), ([2, 3, 1] * 2, 2)]


@torch.no_grad()
def test_a_windows_means_are_the_plain_models(centred):
    text = (*PROMPTS[0], *PROMPTS[1])
    windows = [reading.Window(0, "a", "text", "icl", 0, text, slice(*ends)) for ends in [(1, 4), (5, 7)]]
    inner, last = reading.window_means(centred, windows).itertuples()
    chances = centred.bridge(torch.tensor([text]))[0].softmax(-1)
    assert inner.own == pytest.approx(chances[range(1, 4), text[2:5]].mean().item(), rel=0.01)
    assert last.highest == pytest.approx(chances[5:].amax(-1).mean().item(), rel=0.01)
    assert last.entropy == pytest.approx(torch.special.entr(chances[5:]).sum(-1).mean().item(), rel=0.01)


def test_figure_1_matches_the_reference_values(golden):
    loops, windows = (
        pd.DataFrame(golden),
        from_notebook("windows", max_new_tokens=300, most_cycles=6, context_length=2048),
    )
    once = ["later", "first_copy", "last_period"]
    pairs = texts.with_texts(rl.build_pairs(loops), loops).itertuples()
    found = [one for pair in pairs for made in (once, [*once, "start_twice"]) for one in windows(pair, made)]
    means = reading.window_means(rl.load_model("EleutherAI/pythia-70m", device="cpu"), found)
    curves = means.groupby(["step", "condition", "cycle"]).highest.mean()
    assert list(curves["start_twice", "natural"]) == pytest.approx([0.82, 0.90, 0.93, 0.95, 0.96, 0.96], abs=0.01)
    assert list(curves["last_period", "natural"]) == pytest.approx([0.47, 0.73, 0.84, 0.89, 0.92, 0.94], abs=0.01)
    assert list(curves["start_twice", "icl"]) == pytest.approx([0.26, 0.56, 0.77, 0.86, 0.91, 0.93], abs=0.01)


def test_the_scripts_lens_and_its_contrast_equal_a_plain_one_on_processed_weights(centred):
    processed = TransformerBridge.boot_transformers(centred.name, device="cpu", dtype=torch.float32)
    processed.enable_compatibility_mode(disable_warnings=True)

    @torch.no_grad()
    def run(ids):
        logits, cache = processed.run_with_cache(torch.tensor([ids]))
        writes = torch.einsum("phk,hkd->phd", cache[f"blocks.{LAYER}.attn.hook_z"][0], processed.W_O[LAYER])
        return logits[0], writes, torch.nn.functional.layer_norm(cache["blocks.5.hook_resid_post"][0], (128,))

    generator, linear = torch.Generator().manual_seed(1), torch.nn.Linear(128, 128)
    for parameter in linear.parameters():  # torch's own start, from our generator
        parameter.data = (2 * torch.rand(parameter.shape, generator=generator) - 1) / 128**0.5
    extra, examples = torch.zeros(128, requires_grad=True), [run([0, *ids]) for ids in PROMPTS]
    optimiser = torch.optim.Adam([*linear.parameters(), extra], 1e-3)
    for number in torch.randperm(3, generator=generator).tolist() * 4:
        _, writes, state = examples[number]
        target = torch.distributions.Categorical(logits=state[:, None])
        optimiser.zero_grad()
        torch.distributions.kl_divergence(target, type(target)(logits=linear(writes) + extra)).sum().backward()
        optimiser.step()

    places, expected = [], []
    for unit, ids in enumerate(PROMPTS):
        logits, writes, _ = run(ids * 3)
        for position in range(len(ids), 3 * len(ids) - 1):
            target, (first, second) = (ids * 3)[position + 1], logits[position].topk(2).indices.tolist()
            agreeing = position % 2 == 0
            places.append(reading.Place(unit, str(unit), "scripts", "icl", 0, (*ids * 3,), position, target, agreeing))
            if first == target or not agreeing:
                chances = ((linear(writes[position, 2]) + extra) @ processed.W_U + processed.b_U).softmax(-1).detach()
                expected.append((unit, target, second if first == target else first, chances))
    table = reading.lens_contrast(centred, places, train_lenses(centred, PROMPTS, [LAYER], RECIPE, Store(None)))
    rows = table[table["head"] == f"L{LAYER}H2"]
    assert 10 < len(rows) == len(expected) < len(places)
    for row, (unit, target, rival, chances) in zip(rows.itertuples(), expected, strict=True):
        blind = torch.stack([other[-1] for other in expected if other[0] != unit]).mean(0)
        assert row.contrast == pytest.approx(float(chances[target] - chances[rival]), rel=0.01, abs=1e-9)
        assert row.blind == pytest.approx(float(blind[target] - blind[rival]), rel=0.01, abs=1e-7)
        assert (row.top_id, row.top_probability) == (chances.argmax(), pytest.approx(float(chances.max()), rel=0.01))


def test_lenses_that_settle_beat_a_constant_and_more_freedom_fits_better(pythia, documents):
    prompts = [pythia.vocabulary.opening(text, 12) for text in documents[:100]]
    recipes = {kind: Recipe(kind, every_token=True, length=80, seed=0) for kind in ("head_maps", "layer_map")}
    own, shared = (lens[LAYER] for lens in train_lenses(pythia, prompts, [LAYER], recipes, Store(None)).values())
    assert own["loss"] < shared["loss"] < 0.95 * shared["constant_loss"]


def test_training_resumes_by_layer_and_never_serves_another_recipes_lens(pythia, tmp_path):
    def train(layers, prompts=PROMPTS, **changed):
        train_lenses(pythia, prompts, layers, {"a": RECIPE["scripts", 1]._replace(**changed)}, Store(tmp_path))
        return {(path, path.stat().st_ino) for path in tmp_path.rglob("*.safetensors")}

    assert train([1]) < train([1, 2]) == train([2, 1])
    assert [len(train([1], seed=2)), len(train([1], length=1)), len(train([1], PROMPTS[:2]))] == [3, 4, 5]
    with pytest.raises(rl.InputError, match="script_layers must be among"):
        train([6])
    hooks = [("blocks.0.hook_in", lambda stream, hook: stream)]
    with pythia.bridge.hooks(fwd_hooks=hooks), pytest.raises(rl.InputError, match="untouched model"):
        train([3])


@pytest.fixture
def tables(smoke_run):
    return rl.load_run(smoke_run[0]).tables


def test_the_first_step_is_what_the_other_pages_measure(tables):
    point = ["pair", "condition", "cycle"]
    for stepwise, ours, keys, measure in [
        ("script_confidence", "confidence", point, "probability"),
        ("script_contrast", "contrast_prompt", [*point, "head"], "contrast"),
    ]:
        both = tables[stepwise].query("step == 'text'").merge(tables[ours], on=keys)
        assert len(both) > 8
        assert list(both[f"{measure}_x"]) == pytest.approx(list(both[f"{measure}_y"]), abs=2e-3)


def test_a_leader_is_measured_on_the_units_that_did_not_choose_it(tables):
    contrast = tables["script_contrast"].query("step == 'text' and condition == 'icl' and cycle >= 2")
    by_pair = contrast.pivot_table("contrast", ["pair", "unit"], "head")
    held_out = by_pair.index.isin(pd.unique(contrast.unit)[1::2], "unit")
    leaders = tables["script_leaders"].query("step == 'text' and condition == 'icl'").set_index("end")
    for end, head in {
        "highest": by_pair[~held_out].mean().idxmax(),
        "lowest": by_pair[~held_out].mean().idxmin(),
    }.items():
        assert (leaders["head"][end], leaders["mean"][end]) == (
            head,
            pytest.approx(by_pair[held_out][head].mean(), 1e-4),
        )


@pytest.mark.skipif(not CORPUS.exists(), reason="the corpus is not beside this checkout")
def test_the_published_shard_gives_the_published_figure_1_without_any_weights(tmp_path, monkeypatch):
    def refuse(*_):
        raise rl.InputError("Only Figure 2 needs the weights.")

    monkeypatch.setattr("replication_lib.runs.inputs.boot", refuse)
    flags = """--profile deep --model EleutherAI/pythia-1.4b --prompts 64 --shard-size 64 --script-pairs 43
        --script-prompts 3200 --script-epochs 10 --script-seeds 1 --script-walk false --device cpu --only 03_scripts"""
    run_here(
        tmp_path, *flags.split(), "--corpus", CORPUS, "--start-from", ROOT / "figures" / "pythia-1.4b-work", status=1
    )
    published = pd.read_csv(ROOT / "figures" / "pythia-1.4b-scripts" / "script_gaps.csv", index_col=["step", "cycle"])
    ours = rl.load_run(tmp_path).tables["script_gaps"].set_index(["step", "cycle"])
    pd.testing.assert_frame_equal(
        ours, published, check_like=True, check_dtype=False, check_index_type=False, atol=1e-4
    )
