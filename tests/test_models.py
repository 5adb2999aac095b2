import json
from pathlib import Path

import pytest
import torch
from families import GROUPED, byte_tokenizer, save_model
from helpers import PROMPTS, PYTHIA
from oracles import assert_greedy, plain
from safetensors.torch import load_file, save_file
from transformer_lens.model_bridge import TransformerBridge
from transformers import AutoConfig

import replication_lib as rl
from replication_lib.models.cache import KeyValueCache
from replication_lib.models.source import find_model
from replication_lib.models.vocabulary import load_vocabulary


@pytest.fixture
def folder(tmp_path):
    save_model(tmp_path / "llama", "llama", GROUPED)
    return tmp_path / "llama"


def with_bos(**options):
    tokenizer = byte_tokenizer(bos_token="<|endoftext|>", **options)
    tokenizer.add_bos_token = True
    return tokenizer


def test_pythia_loads_through_transformer_lens_in_float32_with_no_bos(pythia):
    assert isinstance(pythia.bridge, TransformerBridge)
    assert {weight.dtype for weight in pythia.bridge.original_model.parameters()} == {torch.float32}
    assert len(pythia.revision) == 40
    assert rl.generate(pythia, ["Hello world"], max_new_tokens=1).prompt_ids[0] == [12092, 1533]


def test_ids_beyond_the_tokenizer_decode_visibly(pythia):
    assert pythia.vocabulary.decode([12092, 50300, 1533]) == "Hello⟨id 50300⟩ world"


def test_a_tokenizers_bos_opens_every_condition(folder):
    with_bos().save_pretrained(folder)
    model = rl.load_model(folder)
    loops = rl.generate(model, ["Hi", "So"], max_new_tokens=1)
    assert loops.prompt_ids[0] == [256, *model.vocabulary.encode("Hi")]
    pairs = rl.build_pairs(loops.assign(generated_ids=[[7, 8, 7, 8]] * 2, outcome="cycle", onset=0, period=2))
    assert list(rl.contexts(pairs[:1], 1, ["icl", "icl_prefixed"]).context_ids) == [
        [256, 7, 8],
        [*loops.prompt_ids[1], 7, 8],
    ]


def test_a_generation_config_adds_no_penalty_and_all_its_end_tokens_count(folder):
    before = plain(folder).generate(torch.tensor([[5, 6]]), max_new_tokens=8, do_sample=False)[0, 2:].tolist()
    config = {"eos_token_id": [256, before[5]], "repetition_penalty": 9.0, "do_sample": True}
    Path(folder, "generation_config.json").write_text(json.dumps(config))
    after = rl.generate(rl.load_model(folder), [[5, 6]], max_new_tokens=8)
    assert (after.outcome[0], after.generated_ids[0]) == ("ended", before[:5])


@pytest.mark.filterwarnings("ignore:In bfloat16")
def test_a_model_that_the_cache_would_get_wrong_is_decoded_without_it(folder, monkeypatch):
    update = KeyValueCache.update
    monkeypatch.setattr(KeyValueCache, "update", lambda self, k, v, layer: update(self, k, 2 * v, layer))
    with pytest.warns(UserWarning, match="every step rereads the text"):
        loops = rl.generate(rl.load_model(folder), PROMPTS[:4], max_new_tokens=10)
    for loop in loops.itertuples():
        assert_greedy(folder, loop.prompt_ids, loop.generated_ids, 10)
    assert not rl.load_model(folder, dtype="bfloat16").cacheable


@pytest.mark.parametrize(
    ("kind", "architecture"), [("t5", "T5ForConditionalGeneration"), ("bert", "BertForMaskedLM"), ("vit", "ViTModel")]
)
def test_a_model_that_does_not_continue_text_is_refused_by_name_before_its_weights(tmp_path, kind, architecture):
    AutoConfig.for_model(kind, architectures=[architecture]).save_pretrained(tmp_path)
    with pytest.raises(rl.InputError, match=rf"\({architecture}\) is not supported"):
        rl.load_model(tmp_path)


def test_a_model_that_transformer_lens_lacks_is_refused_by_name(tmp_path):
    save_model(tmp_path, "biogpt", {})
    with pytest.raises(rl.InputError, match=r"\(BioGptForCausalLM\) is not supported"):
        rl.load_model(tmp_path)


def test_a_models_own_code_runs_only_when_asked(folder, tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    ran = tmp_path / "ran"
    (folder / "own.py").write_text(
        f"import transformers\nopen({str(ran)!r}, 'w').close()\nclass Config(transformers.LlamaConfig): pass\n"
    )
    config = json.loads((folder / "config.json").read_text()) | {"auto_map": {"AutoConfig": "own.Config"}}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(rl.InputError, match="needs to run code of its own"):
        rl.load_model(folder)
    with pytest.raises(rl.InputError, match="must be True or False"):
        rl.load_model(folder, trust_remote_code="false")
    (folder / "config.json").write_text(json.dumps(config))
    rl.load_model(folder)
    assert not ran.exists()
    load_vocabulary(find_model(folder, trust_remote_code=True))
    assert ran.exists()


def test_the_chat_template_is_used_only_when_asked_and_its_end_of_turn_ends_the_text(folder, tmp_path):
    with pytest.raises(rl.InputError, match="has no chat template"):
        rl.load_model(folder, chat=True)
    tokenizer = with_bos()
    tokenizer.add_tokens(["<end>"], special_tokens=True)
    tokenizer.chat_template = (
        "{{ bos_token }}{{ strftime_now('%Y') }}{% for m in messages %}{{ m.role }}: {{ m.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}assistant:{% endif %}"
    )
    tokenizer.save_pretrained(folder)
    bare, chat = rl.load_model(folder), rl.load_model(folder, chat=True)
    expected = [256, *tokenizer.encode("2025user: Hi<end>assistant:", add_special_tokens=False)]
    assert rl.generate(chat, ["Hi"], max_new_tokens=1).prompt_ids[0] == expected
    assert rl.generate(chat, [[{"role": "user", "content": "Hi"}]], max_new_tokens=1).prompt_ids[0] == expected
    with pytest.raises(rl.InputError, match="chat=True"):
        rl.generate(bare, [[{"role": "user", "content": "Hi"}]])
    assert rl.generate(bare, ["Hi"], max_new_tokens=1).prompt_ids[0] == [256, *bare.vocabulary.encode("Hi")]
    assert chat.end_ids - bare.end_ids == {tokenizer.convert_tokens_to_ids("<end>")}
    options = {"profile": "smoke", "model": str(folder), "prompts": 1, "max_new_tokens": 2, "out": tmp_path / "run"}
    options["prompt_characters"] = 20
    assert "assistant:" in chat.vocabulary.decode(rl.open_run(options | {"chat": True}).loops().prompt_ids[0])


def test_missing_weights_are_not_filled_at_random(folder):
    path = folder / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if "1.mlp" not in name}, path)
    with pytest.raises(rl.InputError, match=r"lack the weight model\.layers\.1\.mlp"):
        rl.load_model(path.parent)


def test_a_folder_without_a_tokenizer_is_refused(folder):
    for path in folder.glob("tokenizer*"):
        path.unlink()
    with pytest.raises(rl.InputError, match="tokenizer"):
        rl.load_model(folder)


def test_new_weights_in_the_same_folder_are_another_revision(folder):
    before, path = find_model(folder).revision, folder / "model.safetensors"
    save_model(folder, "llama", GROUPED)
    assert find_model(folder).revision == before
    save_file({name: 2 * weight for name, weight in load_file(path).items()}, path)
    assert find_model(folder).revision != before


def test_a_cached_model_is_found_offline_as_the_same_revision(pythia, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert find_model(PYTHIA).revision == pythia.revision


@pytest.mark.parametrize(
    ("options", "message"), [({"dtype": "flaot32"}, 'Did you mean "float32"'), ({"device": "gpu"}, 'device "gpu"')]
)
def test_a_bad_dtype_or_device_is_refused(options, message):
    with pytest.raises(rl.InputError, match=message):
        rl.load_model(PYTHIA, **options)
