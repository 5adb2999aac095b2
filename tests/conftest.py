import json
import os
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from helpers import GPT2, PYTHIA, ROOT, SCRIPT_PROMPT, run_here, run_smoke
from hypothesis import settings
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

import replication_lib as rl
from replication_lib.models.vocabulary import Vocabulary
from replication_lib.runs import inputs as runs
from replication_lib.runs.cluster import local_cluster
from replication_lib.text import corpus
from replication_lib.text.prompts import draw_prompts

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=300)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """One worker starts the smoke run at once. The other files that read it come last, so that none waits for it."""
    reading = {item.path.stem for item in items if "smoke_run" in item.fixturenames}
    items.sort(key=lambda item: (item.path.stem != "test_command", item.path.stem in reading))


@pytest.fixture(scope="session", autouse=True)
def runs_share_their_models():
    """Over a hundred runs are opened here, and each would find and load the same model and speeches."""

    def remembering(load):
        kept = {}

        def remembered(source, *arguments, **options):
            if source.name not in (PYTHIA, GPT2):
                return load(source, *arguments, **options)
            key = repr((source, [id(one) if isinstance(one, Vocabulary) else one for one in arguments], options))
            if key not in kept:
                kept[key] = load(source, *arguments, **options)
            return kept[key]

        return remembered

    with pytest.MonkeyPatch.context() as patched:
        for name in ("load_vocabulary", "boot"):
            patched.setattr(runs, name, remembering(getattr(runs, name)))
        find, found = runs.find_model, cache(runs.find_model)
        patched.setattr(runs, "find_model", lambda name, *rest: (found if name == PYTHIA else find)(name, *rest))
        speeches = corpus._speech_paragraphs
        patched.setattr(corpus, "_speech_paragraphs", cache(lambda: list(speeches())))
        yield


@pytest.fixture(scope="session")
def pythia():
    return rl.load_model(PYTHIA, device="cpu")


@pytest.fixture(scope="session")
def gpt2():
    return rl.load_model(GPT2, device="cpu")


@pytest.fixture(scope="session")
def centred(tmp_path_factory):
    """pythia-14m without the 1,000 that all of its logits share: the same predictions, with far less rounding."""
    folder, network = (
        tmp_path_factory.mktemp("centred"),
        AutoModelForCausalLM.from_pretrained(PYTHIA, dtype=torch.float32),
    )
    weight = network.get_output_embeddings().weight.data
    weight -= weight.mean(0)
    network.save_pretrained(folder)
    AutoTokenizer.from_pretrained(PYTHIA).save_pretrained(folder)
    return rl.load_model(folder, device="cpu")


@pytest.fixture(params=["pythia", "gpt2"])
def model(request):
    """Rotary and learned positions go wrong in different ways."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def documents():
    return list(draw_prompts(rl.load_corpus(), 300, 50, seed=0).documents.values())


@pytest.fixture(scope="session")
def lens(pythia, documents):
    return rl.train_lens(pythia, documents)


@pytest.fixture(scope="session")
def golden():
    path = ROOT.parent / "shared" / "golden" / "pythia-70m.jsonl"
    if not path.exists():
        pytest.skip("the reference values, ../shared/golden/pythia-70m.jsonl, are not beside this checkout")
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def save_tiny_model(tmp_path):
    """Save a small random model of any architecture, with GPT-2's tokenizer."""

    def save(kind, *, seed=0, bos=False, **options):
        sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
        tokens = {"vocab_size": 50304, "bos_token_id": 50256, "eos_token_id": 50256, "pad_token_id": None}
        torch.manual_seed(seed)
        config = AutoConfig.for_model(kind, initializer_range=0.3, **sizes | tokens | options)
        AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path / kind)
        AutoTokenizer.from_pretrained(GPT2, add_bos_token=bos).save_pretrained(tmp_path / kind)
        return str(tmp_path / kind)

    return save


def made_once(tmp_path_factory, name, make):
    """Share a folder between the test workers: whichever asks first fills it."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / name
    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if not (folder / "made.json").exists():
            (folder / "made.json").write_text(json.dumps(make(folder)))
    return folder, json.loads((folder / "made.json").read_text())


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """The command, in its own process and a real kernel. Tests that would change this run copy it."""
    name = "a run [1] {x}"

    def make(folder):
        result = run_smoke(folder / name, "--toy-explanations")
        return {"stdout": result.stdout, "stderr": result.stderr}

    folder, printed = made_once(tmp_path_factory, "smoke", make)
    return folder / name, SimpleNamespace(**printed)


@pytest.fixture(scope="session")
def one_pair_run(tmp_path_factory):
    def make(folder):
        path = folder / "<b onmouseover=pwn()>.jsonl"
        path.write_text(json.dumps({"text": SCRIPT_PROMPT}))
        run_here(folder / "run", "--corpus", path)

    return made_once(tmp_path_factory, "one-pair", make)[0] / "run"


@pytest.fixture(scope="session")
def scheduler():
    with local_cluster(2) as address:
        yield address
