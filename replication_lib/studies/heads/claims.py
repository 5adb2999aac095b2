"""The paper's claims on which heads show a loop."""

from collections.abc import Iterator
from dataclasses import replace

from ...runs.stored import StoredRun
from ..claims import (
    BY_SCRIPTS,
    CONDITIONS,
    MAIN,
    PAPER,
    SCRIPTS,
    SMALL,
    Claim,
    Part,
    above,
    at_least,
    below,
    measured_as,
)
from ..evidence import Evidence, filled, setting
from .evidence import ACTIVE, NET, contrast_evidence, net_contrast_evidence

SOURCE = PAPER
_PAGE, _CURVES_PLOT = "03_heads", "Every head’s contrast: all pairs"


def _activity(role: str, *active_in: str) -> list[Part]:
    return [
        Part(
            f"{label}: the {role} head’s contrast over cycles 2 to 7",
            f"{role} {name} contrast",
            above(ACTIVE) if name in active_in else below(ACTIVE),
        )
        for name, label in CONDITIONS.items()
    ]


def _shared(role: str) -> list[Part]:
    rise = Part("its rise from cycle 0 to 1, Natural less ICL", f"{role} rise gap", below(0))
    return [*_activity(role, *CONDITIONS), rise]


def _named(head: str, role: list[Part], *needed_in: str) -> dict[str, list[Part]]:
    effects = [
        Part(f"{CONDITIONS[name]}: log-odds lost without it", f"{head} {name} effect", above(0)) for name in needed_in
    ]
    return {f"{head} by name": measured_as(NET, role), f"removing {head} lowers the cycle token’s log-odds": effects}


def _on_net_contrast(claim: Claim) -> Claim:
    """Most heads follow the bias-only lens, which sees none of them, so what decides is their contrast beyond it."""
    beside = {BY_SCRIPTS: measured_as(SCRIPTS, claim.parts)} | claim.beside
    return replace(claim, parts=measured_as(NET, claim.parts), beside=beside)


def _alike() -> list[Part]:
    leaders = Part(
        "the share of resamples with ICL’s two best heads among Natural’s four best",
        "leaders shared on the same units",
        at_least(0.95),
        tolerated=at_least(0.05),
        share=True,
        doubt="This tests only the order of the top few heads. Where those are too close to rank it fails by chance, "
        "however well the conditions agree over all heads.",
    )
    gap = Part(
        f"the size of P12’s gap, less {MAIN}’s",
        "size of icl lead",
        below(0),
        less=(1, MAIN),
        shown=f"how far the conditions’ ROUGE-L differs under strong sampling, minus the same in {MAIN}",
    )
    return [leaders, gap]


_ON_CONTRAST = [
    Claim(
        "P6",
        "Some heads serve both natural and prompted loops, and start later in natural ones.",
        "L4H4 and L9H9, near 0.15",
        MAIN,
        _PAGE,
        [_CURVES_PLOT],
        _shared("shared"),
        _named("L4H4", _shared("L4H4"), *CONDITIONS) | _named("L9H9", _shared("L9H9"), *CONDITIONS),
    ),
    Claim(
        "P7",
        "Some heads serve only natural loops, and some only prompted ones.",
        "L8H12 Natural, L10H2 ICL",
        MAIN,
        _PAGE,
        ["Natural against ICL"],
        [*_activity("natural-only", "natural"), *_activity("icl-only", "icl")],
        _named("L8H12", _activity("L8H12", "natural"), "natural") | _named("L10H2", _activity("L10H2", "icl"), "icl"),
    ),
    Claim(
        "P8",
        "A natural loop shows in many heads, and a prompted one in a few.",
        "Figure 2",
        MAIN,
        _PAGE,
        ["Contrast by layer and head"],
        [Part("the top 5% of heads’ share of positive contrast, Natural less ICL", "concentration gap", below(0))],
    ),
    Claim(
        "P9",
        "Only in prompted loops do some heads oppose the loop.",
        "down to −0.18",
        MAIN,
        _PAGE,
        [_CURVES_PLOT],
        [
            Part("ICL: the lowest head’s contrast at cycle 7", "icl lowest contrast", below(-ACTIVE)),
            Part("Natural: the same", "natural lowest contrast", at_least(-ACTIVE)),
            Part("ICL: heads below −0.05 at cycle 7, less those at cycle 1", "opposing heads gained", above(0)),
        ],
    ),
]
CLAIMS = [
    *map(_on_net_contrast, _ON_CONTRAST),
    Claim(
        "P10",
        "The small pythia-70m treats natural and prompted loops alike.",
        "Figures 7 and 9",
        SMALL,
        _PAGE,
        ["How stable the ranking is"],
        _alike(),
        {BY_SCRIPTS: measured_as(SCRIPTS, _alike()[:1])},
    ),
]


def evidence(run: StoredRun, alignment: str) -> Iterator[Evidence]:
    if (contrast := filled(run, "contrast_prompt")) is not None:
        for measure in (contrast_evidence, net_contrast_evidence):
            yield len(contrast), measure(contrast, alignment, setting(run, "seed"))
