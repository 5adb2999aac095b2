from dataclasses import replace

import head_oracles
import numpy as np
import pytest
import safetensors.torch
import torch
from families import GROUPED, save_model
from oracles import plain

import replication_lib as rl
from replication_lib.lens import training
from replication_lib.lens.examples import draw_examples


@pytest.fixture(scope="module")
def last_tokens(pythia, documents):
    """The plain model's z and logits at the lens's prompts, in the order of its splits."""
    examples = draw_examples(pythia.vocabulary, documents, "prompt", len(documents), 50, [], 0)
    passes = (head_oracles.forward(pythia.name, item.ids) for item in examples)
    return [torch.stack(part) for part in zip(*((z[:, -1], logits[-1].clone()) for z, logits in passes), strict=True)]


def test_the_reported_divergence_is_that_of_the_last_tenth(pythia, lens, last_tokens):
    held_out = zip(*(part[-30:] for part in last_tokens), strict=True)
    expected = (
        sum(head_oracles.kl(logits, head_oracles.lens_logits(pythia.name, lens, z)) for z, logits in held_out) / 30
    )
    np.testing.assert_allclose(lens.quality.kl, expected[:-1], atol=5e-3)
    np.testing.assert_allclose(lens.quality.bias_only_kl, expected[-1], atol=5e-3)
    assert (lens.training_rows, *lens.quality.n.unique()) == (240, 30)


def test_training_comes_within_two_percent_of_a_full_softmax_square_lens(pythia, lens, last_tokens):
    (z, logits), layer, head = last_tokens, 1, 2
    writes = z[:, layer, head] @ head_oracles.projections(pythia.name)[layer][1].detach().split(32)[head]
    unembedding = plain(pythia.name).lm_head.weight.detach()
    unembedding, targets = unembedding - unembedding.mean(0), logits.softmax(-1).clamp(min=1e-20)
    # Started from the bias-only lens, and stopped at its best on the held-out rows: both favour the peer.
    weight, bias = torch.zeros(128, 128, requires_grad=True), lens.bias_only.clone().requires_grad_()
    optimiser, divergences = torch.optim.Adam([weight, bias], lr=0.2), []
    for _ in range(8):
        for rows in torch.arange(240).split(80):
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy((writes[rows] @ weight + bias) @ unembedding.T, targets[rows]).backward()
            optimiser.step()
        held_out = ((writes[-30:] @ weight + bias) @ unembedding.T).detach()
        divergences.append(float(head_oracles.kl(logits[-30:], held_out).mean()))
    ours = lens.quality.iloc[4 * layer + head]
    assert ours.kl <= 1.02 * min(divergences) < ours.bias_only_kl  # so an untrained lens would fail


@pytest.mark.parametrize(("kind", "texts", "each"), [("prompt", 96, 1), ("document", 12, 8)])
def test_examples_leave_out_the_excluded_prompts(pythia, documents, kind, texts, each):
    excluded = [text[:50] for text in documents[:150]]
    examples = draw_examples(pythia.vocabulary, documents * 2, kind, 96, 50, excluded, 0)
    assert len({item.prompt for item in examples} - {*excluded}) == len(examples) == texts
    assert all(len(item.positions) == min(each, len(item.ids)) for item in examples)
    assert (max(item.positions[-1] for item in examples) > 50) == (kind == "document")


@pytest.mark.parametrize("characters", [30, 80])
def test_prompts_of_another_length_are_left_out_too(pythia, documents, characters):
    excluded = ["", *(text[:characters] for text in documents[:20])]
    examples = draw_examples(pythia.vocabulary, documents[:40], "prompt", 40, 50, excluded, 0)
    assert {item.prompt for item in examples} == {text[:50] for text in documents[20:40]}


def test_a_saved_lens_knows_longer_prompts_and_opens_without_their_length(pythia, lens, documents, tmp_path):
    lens.save(tmp_path / "lens")
    seen = lens.count_seen(text[:50] for text in documents)
    assert rl.load_lens(tmp_path / "lens", pythia).count_seen(text[:80] for text in documents) == seen > 0
    (tmp_path / "lens").write_bytes(lens.to_bytes().replace(b"prompt_characters", b"some_other_header"))
    assert rl.load_lens(tmp_path / "lens", pythia).count_seen(text[:50] for text in documents) == seen


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    save_model(folder := tmp_path_factory.mktemp("tiny"), "llama", GROUPED | {"num_hidden_layers": 3})
    return rl.load_model(folder, device="cpu")


def test_interrupted_training_resumes_to_the_same_lens(tiny, documents, tmp_path, monkeypatch):
    options = {"prompts": 10, "positions": "document"}
    unbroken, fit_heads, calls = rl.train_lens(tiny, documents, **options), training.fit_heads, []

    def stopping_once(*arguments):
        calls.append(1)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return fit_heads(*arguments)

    monkeypatch.setattr(training, "fit_heads", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        rl.train_lens(tiny, documents, checkpoints=tmp_path, **options)
    with monkeypatch.context() as patch:
        patch.setattr(training, "collect", lambda *_: pytest.fail("the texts were read again"))
        assert rl.train_lens(tiny, documents, checkpoints=tmp_path, **options).fingerprint == unbroken.fingerprint
    assert len(calls) == 3 + 1
    assert rl.train_lens(tiny, documents[20:], checkpoints=tmp_path, **options).fingerprint != unbroken.fingerprint


def test_a_saved_lens_loads_for_its_own_model_only(pythia, tiny, lens, tmp_path):
    path = tmp_path / "a lens.safetensors"
    lens.save(path)
    loaded = rl.load_lens(path, pythia)
    assert (loaded.fingerprint, loaded.model, loaded.revision) == (lens.fingerprint, pythia.name, pythia.revision)
    with pytest.raises(rl.InputError, match=r"trained for .*pythia-14m.* not for .*tiny"):
        rl.load_lens(path, tiny)


def test_a_lens_is_refused_by_a_fine_tune_saved_over_its_model(save_tiny_model, lens):
    first = rl.load_model(save_tiny_model("llama", seed=0))
    its_lens = replace(lens, model=first.name, revision=first.revision)
    with pytest.raises(rl.InputError, match="trained for"):
        rl.contrast(rl.load_model(save_tiny_model("llama", seed=1)), its_lens, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-9], "cannot be read"),
        (lambda content: content[:-4] + b"1234", "is damaged"),
        (lambda content: content.replace(b'format_version\\": 1', b'format_version\\": 9'), "newer"),
        (lambda _: safetensors.torch.save({"weight": torch.ones(1)}), "is not a lens"),
    ],
)
def test_a_bad_lens_file_is_named(pythia, lens, tmp_path, change, message):
    (tmp_path / "lens").write_bytes(change(lens.to_bytes()))
    with pytest.raises(rl.InputError, match=message):
        rl.load_lens(tmp_path / "lens", pythia)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["the same"] * 99, {}, "and there are 1"),
        ("one string", {}, "lists of strings"),
        ([[1, 2]], {}, "Item 1 of texts is list"),
        (["a"], {"positions": "documents"}, 'Did you mean "document"'),
        (["a"], {"prompts": 0}, "prompts must be"),
    ],
)
def test_bad_training_input_is_named(pythia, texts, options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.train_lens(pythia, texts, **options)
