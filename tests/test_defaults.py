"""A model gives the same results whatever else the program does, and keeps the bans that it ships with."""

from concurrent.futures import ThreadPoolExecutor
from inspect import signature

import pandas as pd
import pytest
import torch
import transformers
from helpers import PROMPTS
from transformers import AutoModelForCausalLM, GenerationConfig

import replication_lib as rl


def test_calls_from_several_threads_give_the_serial_results(pythia, documents):
    means, texts = rl.mean_activations(pythia, documents[:2]), rl.generate(pythia, PROMPTS[:3], max_new_tokens=20)

    def without(head):
        with rl.ablate(pythia, [head], means):
            return rl.generate(pythia, PROMPTS[:3], max_new_tokens=8)

    jobs = [
        lambda: rl.generate(pythia, PROMPTS, max_new_tokens=12),
        lambda: rl.sample(pythia, PROMPTS[:2], max_new_tokens=12),
        lambda: rl.token_table(pythia, texts),
        lambda: rl.token_table(pythia, texts, {"blocks.0.attn.hook_z": lambda z, row: 0 * z}),
        lambda: pd.DataFrame([seen.sum().item() for _, seen in rl.read_activations(pythia, texts, "ln_final.hook_in")]),
        lambda: without("L0MLP"),
        lambda: without("L2H1"),
    ]
    serial = [job() for job in jobs]
    with ThreadPoolExecutor(len(jobs)) as pool:
        for ours, theirs in zip(pool.map(lambda job: job(), jobs * 2), serial * 2, strict=True):
            pd.testing.assert_frame_equal(ours, theirs)


def test_every_public_measure_waits_its_turn(pythia, monkeypatch):
    def refuse(_):
        raise TimeoutError

    monkeypatch.setattr("replication_lib.models.turns.Turns.working", refuse)
    functions = [one for name in rl.__all__ if callable(one := getattr(rl, name)) and not isinstance(one, type)]
    measures = [one for one in functions if next(iter(signature(one).parameters), "") == "model"]
    # These run no pass, or are tried above and through their own arguments.
    others = {"ablate", "read_activations", "cure", "diagnose", "guarded_generate", "show_loops", "wanted_copies"}
    for measure in (one for one in measures if one.__name__ not in others):
        needed = [one for one in signature(measure).parameters.values() if one.default is one.empty]
        with pytest.raises(TimeoutError):
            measure(pythia, *[None] * (len(needed) - 1))
    assert len(measures) > 25


def test_waiting_for_a_thread_inside_an_ablation_is_an_error_and_no_deadlock(pythia, documents, monkeypatch):
    monkeypatch.setattr("replication_lib.models.turns._PATIENCE", 0.2)
    refusal = pytest.raises(rl.InputError, match="inside ablate")
    with rl.ablate(pythia, ["L0H0"], documents[:1]), ThreadPoolExecutor() as pool, refusal:
        pool.submit(rl.generate, pythia, ["a"]).result()


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_products_are_float32_whatever_the_program_asked_for_and_its_choice_is_put_back(pythia, precision, monkeypatch):
    seen = []

    def look(activation, row):
        backends = torch.backends
        seen.append(
            (backends.mkldnn.matmul.fp32_precision, backends.cuda.matmul.fp32_precision, backends.mkldnn.enabled)
        )

    texts = rl.generate(pythia, ["a"], max_new_tokens=2)
    monkeypatch.setenv("DNNL_DEFAULT_FPMATH_MODE", "BF16")
    torch.set_float32_matmul_precision(precision)
    try:
        rl.token_table(pythia, texts, {"blocks.0.hook_out": look})
        assert (torch.get_float32_matmul_precision(), torch.backends.mkldnn.enabled) == (precision, True)
    finally:
        torch.set_float32_matmul_precision("highest")
    assert seen == [("ieee", "ieee", False)]


def test_a_models_own_bans_hold_as_in_transformers(save_tiny_model):
    folder, prompt = save_tiny_model("llama"), [5, 6, 7]
    network = AutoModelForCausalLM.from_pretrained(folder)

    def plainly():
        return network.generate(torch.tensor([prompt]), max_new_tokens=8, do_sample=False)[0, 3:].tolist()

    network.generation_config, texts = GenerationConfig(eos_token_id=50256, pad_token_id=0), []
    for name, ban in [("begin_suppress_tokens", lambda ids: ids[:1]), ("suppress_tokens", lambda ids: ids[2:3])]:
        texts.append(plainly())
        setattr(network.generation_config, name, ban(texts[-1]))
    texts.append(plainly())
    network.generation_config.bad_words_ids = [texts[-1][4:6]]
    network.generation_config.save_pretrained(folder)
    model = rl.load_model(folder)
    assert rl.generate(model, [prompt], max_new_tokens=8).generated_ids[0] == plainly()
    assert len({*map(tuple, [*texts, plainly()])}) == 4
    result = rl.cure(model, [prompt], max_new_tokens=8, tasks=0)
    assert "Cannot" in result.deploy["Ollama"] or result.recommended == "guard"
    names = {"model": network, "inputs": {"input_ids": torch.tensor([prompt])}}
    assert eval(result.deploy["transformers"], names)[0, 3:].tolist() == plainly()


def test_loading_leaves_the_logger_of_transformers_as_it_was(save_tiny_model):
    folder, before = save_tiny_model("llama"), transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_warning()
    rl.load_model(folder)
    assert transformers.logging.get_verbosity() == transformers.logging.WARNING
    transformers.logging.set_verbosity(before)


def test_a_huge_prompt_is_refused_from_its_opening(pythia, monkeypatch):
    tokenizer, lengths = type(pythia.vocabulary.tokenizer), []
    encode = tokenizer.encode
    monkeypatch.setattr(
        tokenizer, "encode", lambda own, text, **more: lengths.append(len(text)) or encode(own, text, **more)
    )
    with pytest.raises(rl.InputError, match="too long"):
        rl.generate(pythia, ["so many words " * 70_000])
    assert max(lengths) < 50_000


def test_a_model_at_chance_leans_on_no_head(save_tiny_model):
    model = rl.load_model(save_tiny_model("llama"))
    said = " ".join(str(rl.diagnose(model, "a", " red cat" * 12, texts=["Some text."])).split())
    assert "none of its parts holds this loop" in said and "leans most" not in said
