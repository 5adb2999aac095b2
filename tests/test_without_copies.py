"""Whether a cycle holds with no earlier copy in view, against one plain pass for each token."""

import pytest
import torch
from helpers import PYTHIA
from transformers import AutoModelForCausalLM

import replication_lib as rl


@torch.no_grad()
def test_it_equals_asking_plain_transformers_token_by_token(pythia, documents):
    network, human = AutoModelForCausalLM.from_pretrained(PYTHIA, dtype=torch.float32), " ".join(documents[:3])
    loops = rl.generate(
        pythia, [text[:50] for text in documents[:8]] + [mark * 400 for mark in "=-*"], max_new_tokens=80
    )
    table, filler = rl.holds_without_copies(pythia, loops, [human]), pythia.vocabulary.encode(human)
    assert list(table.index) == list(loops.index[loops.sustained])
    for row in loops[loops.sustained].itertuples():
        unit = list(map(int, row.generated_ids[row.onset : row.onset + row.period]))
        before, in_view = unit * max(2, 16 // len(unit)), max(1, len(unit) - 1)
        whole = [before + unit[:place] for place in range(len(unit))]
        contexts = {
            "with_copies": whole,
            "replaced": [filler[: len(ids) - in_view] + ids[-in_view:] for ids in whole],
            "cut": [ids[-in_view:] for ids in whole],
        }
        for name, texts in contexts.items():
            choices = (network(torch.tensor([ids])).logits[0, -1].argmax() for ids in texts)
            assert table[name][row.Index] == all(map(torch.eq, choices, unit)), (row.prompt, name)
    assert table.replaced.nunique() == 2


def test_blank_text_cannot_stand_in_for_the_copies(pythia):
    with pytest.raises(rl.InputError, match="blank"):
        rl.holds_without_copies(pythia, rl.generate(pythia, ["a a a"], max_new_tokens=30), [""])
