import math
import warnings

import pytest
import torch
from families import FAMILIES, save_model
from helpers import PYTHIA
from oracles import assert_within_rounding, plain
from transformers import AutoModelForCausalLM

import replication_lib as rl
from replication_lib.models import loading, precision
from replication_lib.models.precision import in_float32, sample_text


@torch.no_grad()
def test_half_precision_is_measured_against_the_float32_model_and_warned_of(pythia, monkeypatch):
    monkeypatch.setattr(precision, "_ROWS", 1)
    monkeypatch.setattr(precision, "_SECONDS", math.inf)
    with pytest.warns(UserWarning, match="differs from float32") as caught:
        half = rl.load_model(PYTHIA, device="cpu", dtype="bfloat16")
    changed = [
        half.logits(half.states(half.padded([ids]))[0]).argmax(-1)
        != plain(PYTHIA)(torch.tensor([ids])).logits[0].argmax(-1)
        for ids in sample_text(half.vocabulary)
    ]
    assert half.precision_drift == pytest.approx(torch.cat(changed).float().mean().item(), abs=0.005)
    assert f"{half.precision_drift:.1%}" in str(caught[0].message)
    assert (pythia.precision_drift, half.head_problem, half.cacheable) == (None, None, True)
    assert rl.head_writes(half, [5, 6, 7]).shape == (6, 3, 4, 128)


@pytest.mark.parametrize("name", ["Gemma 4", "gpt-oss", "Qwen3.5", "OPT"])
@torch.no_grad()
def test_widened_weights_give_the_float32_models_logits_and_stay_as_they_were(tmp_path, name):
    save_model(tmp_path, *FAMILIES[name]).to(torch.bfloat16).save_pretrained(tmp_path)
    half = AutoModelForCausalLM.from_pretrained(tmp_path, dtype="auto")
    # The grouped product of experts has no float64 form.
    full = AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32, experts_implementation="eager")
    ids = torch.arange(20)[None]
    with in_float32(half):
        logits = half(ids).logits
    assert_within_rounding(logits, lambda: full(ids).logits)
    assert half.lm_head.weight.dtype == torch.bfloat16


def test_a_small_drift_is_kept_without_a_warning_and_a_failed_measurement_is_not_passed_over(tmp_path, monkeypatch):
    save_model(tmp_path, *FAMILIES["Llama 3"])
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        assert 0 <= rl.load_model(tmp_path, device="cpu", dtype="float16").precision_drift < precision.TOLERATED_DRIFT
    monkeypatch.setattr(loading, "in_float32", lambda network: 1 / 0)
    with pytest.warns(UserWarning, match="could not be measured"):
        assert math.isnan(rl.load_model(tmp_path, device="cpu", dtype="float16").precision_drift)


@torch.no_grad()
def test_a_slow_measurement_stops_after_a_whole_row(monkeypatch):
    text = [[5, 6, 7, 8], [9, 10, 11, 12]]
    reference = [
        precision.top_tokens(plain(PYTHIA), ids) + torch.tensor([0, 0, row, 1]) for row, ids in enumerate(text)
    ]
    assert precision.share_changed(plain(PYTHIA), text, reference) == 3 / 8
    monkeypatch.setattr(precision, "_SECONDS", -1)
    assert precision.share_changed(plain(PYTHIA), text, reference) == 1 / 4
