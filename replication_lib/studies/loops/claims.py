"""The paper's claims on how often models loop, and on how long the units are."""

from collections.abc import Iterator

import pandas as pd

from ...runs.stored import StoredRun
from ..claims import LARGE, MAIN, PAPER, SMALL, Claim, Part, above, at_least, below, between
from ..evidence import Evidence, Measured, filled, setting
from .measures import PAPER_SHARES, mean_period

SOURCE = PAPER
_PAGE, _SHARES_PLOT = "01_loops", "How greedy continuations end"
_LOOP_SHARES = {name: PAPER_SHARES[f"eleutherai/{name}"] for name in (SMALL, MAIN, LARGE)}


def _loop_shares(text: str, quantity: str, shown: str) -> list[Part]:
    near = [
        Part(text, quantity, between(share - 0.1, share + 0.1), model, share=True, shown=shown)
        for model, share in _LOOP_SHARES.items()
    ]
    lead = Part(f"{text}, less {MAIN}’s", quantity, above(0), SMALL, (1, MAIN), shown=f"that share, minus {MAIN}’s")
    return [*near, lead]


def _nearly_all(text: str, quantity: str, shown: str) -> list[Part]:
    return [Part(text, quantity, at_least(0.99), share=True, shown=f"the share of ICL prompts whose text {shown}")]


CLAIMS = [
    Claim(
        "P1",
        "Always taking the likeliest token, three sizes of Pythia loop on 82 to 99% of prompts.",
        "98.9% (70m), 82.5% (1.4b), 83.1% (6.9b)",
        MAIN,
        _PAGE,
        [_SHARES_PLOT],
        _loop_shares("the share that is not no_cycle", "natural not_no_cycle", "the share of texts that loop or end"),
        {
            "texts that end do not count as loops": _loop_shares(
                "the sustained share", "natural sustained", "the share of texts in a sustained loop"
            )
        },
        extends=False,
    ),
    Claim(
        "P2",
        "A loop’s text, given twice as a prompt, always sets off a loop.",
        "100%",
        MAIN,
        _PAGE,
        [_SHARES_PLOT],
        _nearly_all("the share of ICL prompts that is not no_cycle", "icl not_no_cycle", "loops or ends"),
        {"they repeat their own unit": _nearly_all("the share in the same cycle", "icl same_cycle", "keeps its unit")},
    ),
    Claim(
        "P3",
        "What is repeated is about 25 tokens long, and far shorter in pythia-70m.",
        "about 25 tokens",
        MAIN,
        _PAGE,
        ["How long units are, and when loops start"],
        [
            Part("the mean period", "period", between(15, 35)),
            Part(f"the mean period, less two thirds of {MAIN}’s", "period", below(0), SMALL, (2 / 3, MAIN)),
        ],
        extends=False,
    ),
]


def evidence(run: StoredRun, _: str) -> Iterator[Evidence]:
    for condition, name in {"natural": "outcome_shares", "icl": "icl_shares"}.items():
        if (shares := filled(run, name)) is not None:
            yield shares.n.max(), share_evidence(shares, condition)
    if (pairs := filled(run, "pairs")) is not None:
        yield len(pairs), period_evidence(pairs, setting(run, "seed"))


def share_evidence(shares: pd.DataFrame, condition: str) -> Iterator[Measured]:
    for row in shares.itertuples():
        yield Measured(f"{condition} {row.measure}", row.n, row.share, row.low, row.high)


def period_evidence(pairs: pd.DataFrame, seed: int) -> Iterator[Measured]:
    yield Measured("period", len(pairs), *mean_period(pairs, seed))
