"""What `diagnose` found, and that in words. It says only what was measured."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...decoding.remedies import GUARD, setting_name
from ...detect.detection import TextLoop
from ...heads.targets import TARGETS
from ...loops.repeats import Repeat
from ...methods.remedies.engines import Setup, deployment_block
from ...report.display import Block, details, findings, heading, note, table
from ...report.marked_text import TEXT_STYLE, marked_tokens, span, with_visible_whitespace
from ...report.wording import counted, listed, signed
from ..cure.result import Cure, recommendation, risk

MOST_REPEATED = 1 / 3  # above this share of repeated 4-grams, a setting has only swapped the loop for a near-loop
_WIDTH = 100
_NAMED = 3
_LEAST_EFFECT = 0.1  # nats
_EXPECTED = 0.01  # the least mean probability at which a model can be said to hold a loop
_CLEAR_SHARE = 0.3  # of a head's attention
_ROLES = {
    "after_last": "copies: it looks at what followed the current token before",
    "previous": "looks at the previous token, which is what copying heads search by",
}
_KINDS = {
    "exact": "an exact loop of characters",
    "counting": "a counting loop, whose copies differ in a number or a growing part",
    "template": "a template loop, whose copies keep one frame and change a slot",
    "reworded": "a reworded loop, whose copies say the same in other words",
}
_NEEDS = {
    "copies": "It needs its earlier copies: with those replaced by other text, the model leaves the cycle.",
    "nothing": "It is a habit: the model goes round the cycle even with the earlier copies replaced by other text.",
    "context": "Its copies alone do not hold it: shown only those, the model leaves the cycle.",
}


class WayOut(NamedTuple):
    text: str
    ended: bool
    loops: bool


class NeuronTrial(NamedTuple):
    """Mean probabilities of the third copy, and of wanted copies, before and after these neurons are ablated."""

    names: list[str]
    before: float
    after: float
    after_random: float  # as many others of the same layers
    wanted_before: float
    wanted_after: float


@dataclass(repr=False, eq=False)
class Diagnosis:
    """Shows itself in a notebook, and prints as plain text. Tables that could not be measured are empty."""

    model: str
    prompt: str  # as the model saw it
    tokens: pd.DataFrame
    loop: Repeat | None  # in tokens, and only if its copies are exact
    given: bool  # the continuation was the user's
    ended: bool
    unread_tokens: int  # of a given continuation, past the limit
    ablated: list[str]
    trial_tokens: int = 0  # how many were decoded after two copies, in each trial
    head_problem: str | None = None
    confidence: pd.DataFrame = field(default_factory=pd.DataFrame)
    heads: pd.DataFrame = field(default_factory=pd.DataFrame)
    removals: pd.DataFrame = field(default_factory=pd.DataFrame)
    remedies: pd.DataFrame = field(default_factory=pd.DataFrame)
    text_loops: list[TextLoop] = field(default_factory=list)  # of every kind, in characters of the continuation
    asked_for: bool = False  # they count as loops only if the prompt is ignored
    top_p: float = 0  # with `seed`, how the text was sampled, if it is known to have been
    seed: int = 0
    guarded: WayOut | None = None  # the whole continuation under the guard, if that raised an alarm
    after_exit: WayOut | None = None  # what follows the easiest exit
    evidence: Cure | None = None
    setup: Setup | None = None
    neurons: NeuronTrial | None = None
    needs: str | None = None  # what the cycle needs in view to hold: "copies", "nothing" or more "context"

    @property
    def text_loop(self) -> TextLoop | None:
        """The loop that the text ends in or, failing that, its longest."""
        return max(self.text_loops, key=lambda loop: (loop.at_end, loop.length), default=None)

    @property
    def kind(self) -> str | None:
        """The kind of the loop that is examined, or None if the text has no loop."""
        return "exact" if self.loop else self.text_loop.kind if self.text_loop else None

    @property
    def continuation(self) -> str:
        return "".join(self.tokens.token)

    @property
    def easiest_exit(self) -> pd.Series:
        """The repeated token that led its rival by least. The first copy is not yet a repetition."""
        repeated = self.tokens[self.tokens["copy"] > 1]
        return repeated.loc[(repeated.probability - repeated.rival_probability).idxmin()]

    @property
    def block(self) -> Block:
        blocks = [marked_text(self, self.easiest_exit.name if self.loop else None)]
        if self.loop:
            blocks += [heading("Why it loops", 4), *_entry_and_exit(self), *_kind(self), *_confidence(self.confidence)]
            blocks += [heading("Heads and neurons", 4), *_parts(self)]
            blocks += [heading("What to do", 4), *_guard(self), *_mildest(self)]
            blocks.append(note("These are measurements of one text. They do not show how this model loops in general."))
        elif self.kind:
            blocks += [*_inexact(self), heading("What to do", 4), *_guard(self)]
        lines = (line for block in blocks for line in [*block.text.splitlines(), ""])
        text = "\n".join(fill(line, _WIDTH, drop_whitespace=len(line) > _WIDTH) for line in lines)
        return Block("".join(block.html for block in blocks), text.rstrip())

    def _repr_html_(self) -> str:
        return self.block.notebook_html

    def __repr__(self) -> str:
        return self.block.text


def marked_text(result: Diagnosis, outlined: int | None = None) -> Block:
    """Give the verdict, and the text with its loop marked."""
    tokens = result.tokens.assign(copy=_copies(result))
    blocks = [findings(_verdict(result)), marked_tokens(result.prompt, tokens, outlined)]
    return Block("".join(block.html for block in blocks), "\n\n".join(block.text for block in blocks))


def _copies(result: Diagnosis) -> pd.Series:
    """Number each token's copy, with 0 outside the loop. Of an inexact loop, all copies after the first count as 2."""
    if result.loop or not (loop := result.text_loop):
        return result.tokens["copy"]
    lengths = result.tokens.token.str.len()
    last = lengths.cumsum() - (lengths > 0)  # a token with no text of its own begins the next one's character
    return pd.Series(np.searchsorted([loop.onset, loop.first_copy_end, loop.end], last, "right") % 3, lengths.index)


def _verdict(result: Diagnosis) -> str:
    loop, found, count = result.loop, result.text_loop, len(result.tokens)
    given, ends = result.given and not result.top_p, result.ended and not result.unread_tokens
    subject = f"The given continuation, read by {result.model}" if given else result.model
    subject += f" without {listed(result.ablated)}" if result.ablated else ""
    subject += f", sampling at top-p {result.top_p:g} with seed {result.seed}," if result.top_p else "," * given
    more = f" Its last {counted(result.unread_tokens, 'token')} were not read." if result.unread_tokens else ""
    if not result.kind:
        return (
            f"No loop. {subject} {'has' if given else 'writes'} {counted(count, 'token')} "
            f"{'and then ends' if ends else 'with no loop in them'}. "
            f"A loop takes three copies or near-copies, and about 20 tokens.{more}"
        )
    inside = np.flatnonzero(_copies(result))
    end = count if not loop and found and found.at_end else inside[-1] + 1
    what = f"falls into {_KINDS[result.kind]}"
    if loop:
        what = f"repeats a unit of {counted(loop.period, 'token')} {loop.length // loop.period} times"
    fate = (
        f"leaves the loop after token {end}" if end < count else "then ends" if ends else "is still looping at the last"
    )
    more += " The prompt seems to ask for this repetition." if result.asked_for else ""
    return f"{subject} loops. After {counted(inside[0], 'token')} of {count:,}, it {what}, and {fate}.{more}"


def _inexact(result: Diagnosis) -> list[Block]:
    copies = _copies(result)
    parts = copies.map({0: "before the loop", 1: "the first copy", 2: "the later copies"})
    parts = parts[(copies > 0) | (copies.cumsum() == 0)].rename("Where")
    means = result.tokens.probability.groupby(parts, sort=False).agg(["size", "mean"])
    return [
        table(means.set_axis(["Tokens", "Mean probability"], axis=1).reset_index()),
        note(
            "The copies after the first are marked as one. The other measures need exact copies: the same tokens",
            "three times in a row, and 20 in all.",
        ),
    ]


def _entry_and_exit(result: Diagnosis) -> list[Block]:
    def choice(token: pd.Series) -> str:
        return (
            f"{_quoted(token.token)} had probability {token.probability:.2f}, and its rival {_quoted(token.rival)} "
            f"{token.rival_probability:.2f}."
        )

    entry, exit_ = result.tokens[result.tokens["copy"] == 2].iloc[0], result.easiest_exit
    _, ended, loops = result.after_exit or WayOut("", False, False)
    fate = "leads into a loop again" if loops else "ends the text" if ended else "leads to no loop at once"
    easiest = f"It was easiest to leave at token {exit_.name + 1}, in copy {exit_['copy']}. There {choice(exit_)}"
    return [
        note(
            f"It began at token {entry.name + 1}, which opened the second copy. There {choice(entry)}",
            "That is also where it was easiest to leave." if exit_.name == entry.name else easiest,
            f"Taking the rival, and then the likeliest tokens, {fate}.",
        )
    ]


def _kind(result: Diagnosis) -> list[Block]:
    return [note(_NEEDS[result.needs])] if result.needs else []


def _confidence(confidence: pd.DataFrame) -> list[Block]:
    means = confidence.pivot_table("probability", "copies_in_context", "condition")
    means = means.reindex(columns=["natural", "icl"]).set_axis(["Natural", "ICL"], axis=1)
    return [
        note(
            "The mean probability of the next copy’s tokens, here (Natural) and with the unit alone as context (ICL).",
            "The comparison favours Natural wherever the model chose these tokens itself.",
        ),
        table(means.rename_axis("Copies before it").reset_index()),
    ]


def _parts(result: Diagnosis) -> list[Block]:
    if result.head_problem is None and result.tokens.probability[result.tokens["copy"] > 1].mean() < _EXPECTED:
        return [
            note(f"The model gives the copies’ tokens under {_EXPECTED:.0%}, so none of its parts holds this loop.")
        ]
    return [*_heads(result), *_removal(result), *_neurons(result.neurons)]


def _heads(result: Diagnosis) -> list[Block]:
    if result.head_problem:
        return [note(result.head_problem)]
    holding, roles = result.heads[result.heads.natural >= _LEAST_EFFECT].head(_NAMED), []
    for head in holding.itertuples():
        clear = head.attention >= _CLEAR_SHARE and head.target != "other"
        role = f"{_ROLES.get(head.target, f'looks at {TARGETS[head.target]}')} ({head.attention:.0%} of its attention)"
        roles.append(f"{head.head} {role if clear else 'has no clear target of attention'}.")
    leaning = f"Of the heads, it leans most on {listed(holding['head'])}." if roles else "No single head holds it."
    effects = result.heads[["natural", "icl"]].map(signed, style=".2f").set_axis(["Natural", "ICL"], axis=1)
    return [
        note(leaning, *roles),
        note("Gradients picked these heads. Switching each off lowers the third copy’s log-odds by this many nats:"),
        table(pd.DataFrame({"Head": result.heads["head"], **effects})),
    ]


def _removal(result: Diagnosis) -> list[Block]:
    if result.removals.empty:
        return []
    last, controls = result.removals[~result.removals.random].iloc[-1], result.removals[result.removals.random]
    heads, trial = listed(last.heads.split()), f"in {result.trial_tokens} tokens after the second copy"
    if not last.broken:
        return [note(f"No set that was tried breaks it: without {heads}, the model still loops {trial}.")]
    return [
        note(
            f"Without {heads}, the model writes no exact loop {trial}. The same is true for {controls.broken.sum()} of",
            f"{counted(len(controls), 'random set')} from the same layers. From the prompt, the model without those",
            "heads writes another text, which can still loop.",
        )
    ]


def _neurons(trial: NeuronTrial | None) -> list[Block]:
    if not trial:
        return []
    return [
        note(
            f"Gradients picked {counted(len(trial.names), 'neuron')} for serving this loop more than wanted copying,",
            f"led by {listed(trial.names[:_NAMED])}. Without them, the third copy’s probability goes from",
            f"{trial.before:.2f} to {trial.after:.2f} (for as many random neurons, to {trial.after_random:.2f}), and",
            f"that of copying a name or a line of code from {trial.wanted_before:.2f} to {trial.wanted_after:.2f}.",
        )
    ]


def _guard(result: Diagnosis) -> list[Block]:
    cure = result.evidence if result.evidence and result.evidence.scores.loops[0] else None  # else it shows no cure
    blocks = [note(*recommendation(cure), risk(cure.scores.remedy[0]))] if cure else []
    if not (way := result.guarded):
        return [*blocks, note("The guard leaves this text alone: the repetition is short, or the prompt explains it.")]
    if way.loops:
        return [*blocks, note("The guard does not cure this text: it raises an alarm, but the loop returns.")]
    cured = "The guard asks again under a penalty, and its detector then finds no loop in the text:"
    if cure:
        return [*blocks, note(cured), _written(way.text, way.ended)]
    caveat = note(risk(GUARD), "rl.cure measures that on your requests and on tasks of copying.")
    return [note('Try the guard, as remedy="guard".', cured), _written(way.text, way.ended), caveat]


def _mildest(result: Diagnosis) -> list[Block]:
    trial = f"from the end of the second copy, for {result.trial_tokens} tokens"
    if result.remedies.empty:
        return [note(f"No other setting was tried: plain greedy decoding {trial}, writes no exact loop.")]
    best, passed = result.remedies.iloc[0], result.remedies.broken.sum()
    method = (
        f"Settings that act on every token were tried once each, the weakest first, {trial}. Of "
        f"{len(result.remedies)}, {passed or 'none'} wrote no exact loop and repeated at most {MOST_REPEATED:.0%} of "
        "their 4-grams."
    )
    if not passed:
        return [note(method)]
    mildest = f"The mildest is {setting_name(best.remedy, best.strength)}: it overruled the model’s first choice"
    return [
        note(method, f"{mildest} at {best.overruled:.0%} of steps, and wrote:"),
        _written(best.text, best.ended),
        note(risk(best.remedy)),
        details("To deploy it", deployment_block(best.remedy, best.strength, len(result.tokens), result.setup)),
    ]


def _written(text: str, ended: bool) -> Block:
    text += " [end of text]" * int(ended)
    html = f'<div style="{TEXT_STYLE};margin:.5em 1.5em">{span("remedied", text)}</div>'
    return Block(html, with_visible_whitespace(text, spaces=False))


def _quoted(token: str) -> str:
    return f"“{with_visible_whitespace(token, spaces=False)}”" if token else "part of a character"
