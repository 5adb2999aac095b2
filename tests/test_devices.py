"""Memory and transfers on any device, and a GPU's results against the CPU's wherever there is one."""

import numpy as np
import pandas as pd
import pytest
import torch
from families import FAMILIES, save_model
from helpers import PROMPTS, PYTHIA, run_smoke
from oracles import assert_greedy, next_logits
from test_remedies import SETTINGS, made_up_questions
from torch.overrides import TorchFunctionMode
from transformers import AutoConfig, AutoTokenizer

import replication_lib as rl
from replication_lib.decoding.decoder import decode
from replication_lib.decoding.remedy_choosers import chooser
from replication_lib.models.cache import KeyValueCache, UnwrappedCache, new_cache
from replication_lib.models.loss import continuation_losses
from replication_lib.models.memory import Batches
from replication_lib.models.model import Model

SHORTAGES = [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), MemoryError()]
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.fixture(scope="module")
def pairs(pythia):
    return rl.build_pairs(rl.generate(pythia, PROMPTS, max_new_tokens=40))


@pytest.fixture
def padded(pythia, monkeypatch):
    """Decode as on a GPU, where rows are not laid end to end."""
    monkeypatch.setitem(vars(pythia), "unwraps_at", None)


def test_batches_are_halved_until_they_fit_and_the_results_stand(pythia, padded, pairs, monkeypatch):
    expected, states, passes = rl.confidence(pythia, pairs), Model.states, []
    monkeypatch.setitem(vars(pythia), "batches", Batches())

    def cramped(self, ids, **arguments):
        passes.append(len(ids))
        if len(ids) > 2 and len(passes) > 6:  # in the middle of the work
            raise torch.OutOfMemoryError
        return states(self, ids, **arguments)

    monkeypatch.setattr(Model, "states", cramped)
    for loop in rl.generate(pythia, PROMPTS, max_new_tokens=8).itertuples():
        assert_greedy(PYTHIA, loop.prompt_ids, loop.generated_ids, 8)
    assert pythia.batches.rows == 2
    monkeypatch.setitem(vars(pythia), "batches", Batches())
    pd.testing.assert_frame_equal(rl.confidence(pythia, pairs), expected, atol=5e-3)
    assert pythia.batches.tokens < Batches().tokens


@pytest.mark.parametrize("error", SHORTAGES)
def test_a_row_that_never_fits_gets_the_options(pythia, monkeypatch, error):
    def full(*_, **__):
        raise error

    monkeypatch.setitem(vars(pythia), "batches", Batches())
    monkeypatch.setattr(Model, "states", full)
    with pytest.raises(rl.InputError, match=r"even one row at a time.*bfloat16"):
        rl.generate(pythia, PROMPTS)


@pytest.mark.parametrize(
    "step",
    [
        "transformers.AutoModelForCausalLM.from_pretrained",
        "replication_lib.models.loading.own_logits",
        "replication_lib.models.model.Model.states",
        "replication_lib.models.checks.own_logits",
        "replication_lib.models.cache.KeyValueCache.update",
        "replication_lib.models.residual.recording",
        "replication_lib.models.residual.Projection",
    ],
)
def test_a_shortage_while_loading_is_an_error_and_no_verdict_on_the_model(tmp_path, monkeypatch, step):
    save_model(tmp_path, *FAMILIES["Mistral"])
    monkeypatch.setattr(step, lambda *_, **__: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(rl.InputError, match="ran out of memory while loading"):
        rl.load_model(tmp_path, device="cpu")


def test_more_free_memory_gives_larger_batches_and_the_cache_leaves_room():
    small, large = (Batches.for_free_memory(gibibytes * 2**30) for gibibytes in (3, 70))
    assert (small.rows, small.cache_bytes, large.rows, large.cache_bytes) == (128, 2**30, 2048, 32 * 2**30)


def test_a_model_that_cannot_fit_is_refused_before_its_weights_are_read(tmp_path):
    AutoConfig.for_model("llama", hidden_size=2**16, num_hidden_layers=100).save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(PYTHIA).save_pretrained(tmp_path)
    with pytest.raises(rl.InputError, match=r"needs at least 7,\d{3}\.\d GB .* --dtype bfloat16"):
        rl.load_model(tmp_path)


def test_weights_edited_between_calls_are_the_ones_used(tmp_path):
    save_model(tmp_path, *FAMILIES["Llama 3"])
    model = rl.load_model(tmp_path)
    before = rl.generate(model, ["Hello"], max_new_tokens=1).generated_ids[0]
    model.bridge.unembed.original_component.weight.data[before[0]] = 0
    assert rl.generate(model, ["Hello"], max_new_tokens=1).generated_ids[0] != before


class Transfers(TorchFunctionMode):
    """Count the calls that would wait for a GPU or cross to it, if whatever is not yet fetched were on one."""

    def __init__(self):
        super().__init__()
        self.count, self._fetched = 0, {}

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), options or {}
        fetched = any(id(argument) in self._fetched for argument in arguments)
        self.count += not fetched and name in ("cpu", "item", "tolist", "numpy", "__float__", "__int__", "__bool__")
        self.count += name == "tensor" and "device" in options
        result = function(*arguments, **options)
        if fetched or name == "cpu":
            self._fetched |= {id(part): part for part in (result if isinstance(result, tuple) else [result])}
        return result


@pytest.mark.parametrize("stage", ["greedy", "sampling", "penalty", "confidence", "log_odds", "loss"])
def test_transfers_do_not_grow_with_the_rows(pythia, padded, stage):
    def transfers(rows):
        loop = {
            "prompt": "",
            "prompt_ids": [5],
            "generated_ids": [7, 8] * 3,
            "outcome": "cycle",
            "onset": 0,
            "period": 2,
        }
        pairs = rl.build_pairs(pd.DataFrame([loop] * rows)).assign(pair=0, held_out=False)
        prompts, texts = [[row, 6] for row in range(5, 5 + rows)], rl.contexts(pairs)
        work = {
            "greedy": lambda: rl.generate(pythia, prompts, max_new_tokens=3),
            "sampling": lambda: rl.sample(pythia, prompts, top_p=1, max_new_tokens=3),
            "penalty": lambda: rl.generate(pythia, prompts, max_new_tokens=3, remedy="repetition_penalty=1.1"),
            "confidence": lambda: rl.confidence(pythia, pairs),
            "log_odds": lambda: rl.copy_scores(pythia, texts),
            "loss": lambda: continuation_losses(pythia, [[5]] * rows, [[6, 7]] * rows),
        }
        with Transfers() as seen:
            work[stage]()
        return seen.count

    assert 0 < transfers(8) == transfers(1)


def test_a_step_sends_once_and_waits_for_its_logits_check_and_its_choice(pythia, padded):
    def transfers(steps):
        with Transfers() as seen:
            decode(pythia, [[5, 6]], steps, lambda logits, *_: logits.argmin(-1).tolist())
        return seen.count

    assert transfers(3) - transfers(2) == 3


@needs_cuda
def test_a_gpu_gives_the_cpus_results(pythia, pairs, lens, documents):
    gpu = rl.load_model(PYTHIA)
    assert gpu.device.type == "cuda"
    for loop in rl.generate(gpu, PROMPTS, max_new_tokens=80).itertuples():
        assert_greedy(PYTHIA, loop.prompt_ids, loop.generated_ids, 80)
    for loop in rl.sample(gpu, PROMPTS, top_p=0.5, max_new_tokens=1).itertuples():
        probabilities = next_logits(PYTHIA, loop.prompt_ids).softmax(-1)
        assert probabilities[probabilities > probabilities[(loop.generated_ids or [0])[0]]].sum() < 0.51
    pd.testing.assert_frame_equal(rl.contrast(gpu, lens, pairs), rl.contrast(pythia, lens, pairs), atol=2e-2)
    with rl.ablate(gpu, ["L2H1"], documents), rl.ablate(pythia, ["L2H1"], documents):
        pd.testing.assert_frame_equal(rl.confidence(gpu, pairs), rl.confidence(pythia, pairs), atol=1e-2)
    assert np.allclose(rl.train_lens(gpu, documents).quality.kl, lens.quality.kl, rtol=0.05)


@needs_cuda
@pytest.mark.parametrize("setting", SETTINGS)
def test_a_gpu_chooses_as_the_cpu_does_and_keeps_the_logits(setting):
    logits, histories, keys = made_up_questions(5000)
    choose, fetched = chooser(*setting, None), []

    class Fetches(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            if getattr(function, "__name__", "") in ("cpu", "tolist") and arguments[0].is_cuda:
                fetched.append(arguments[0].numel())
            return function(*arguments, **options or {})

    with Fetches():
        tokens = choose(logits.cuda(), histories, keys)
    assert tokens == choose(logits, histories, keys)
    assert 0 < max(fetched) <= len(keys)


@needs_cuda
def test_a_gpu_takes_the_wrappers_off_until_a_weight_in_them_is_edited():
    gpu = rl.load_model(PYTHIA)
    assert (type(new_cache(gpu, 1, 9)), gpu.resumes) == (UnwrappedCache, True)
    gpu.bridge.blocks[1].attn.W_V.data[0, 0, 0] += 1
    assert type(new_cache(gpu, 1, 9)) is KeyValueCache


@needs_cuda
def test_every_section_runs_on_a_gpu_in_bfloat16(tmp_path):
    run_smoke(tmp_path, "--dtype", "bfloat16")
    manifest = (tmp_path / "manifest.json").read_text()
    assert '"device": "cuda"' in manifest
    assert '"dtype": "bfloat16"' in manifest


@needs_cuda
def test_a_gpu_ablates_neurons_patches_and_attributes_as_the_cpu_does(pythia, pairs, documents, tmp_path):
    def measured(model):
        texts, means = rl.contexts(pairs, copies=2), rl.mean_activations(model, documents[:8])
        rl.save_ablated(model, ["L4N217"], means, tmp_path / model.device.type)
        return [
            rl.copy_scores(model, texts, {"some": ["L1MLP", "L4N217", "L2H1"]}, means),
            rl.patched_scores(model, texts[::2], texts[1::2], {"some": ["L2ATTN", "L3MLP"]}),
            rl.attribution(model, texts, "neuron", means),
            rl.where_heads_look(model, texts),
        ]

    for ours, theirs in zip(measured(rl.load_model(PYTHIA)), measured(pythia), strict=True):
        pd.testing.assert_frame_equal(ours.select_dtypes(float), theirs.select_dtypes(float), atol=2e-2)
