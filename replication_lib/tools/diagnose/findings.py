"""Put a diagnosis into words. It says only what was measured."""

from textwrap import fill

import pandas as pd

from ...decoding.engines import deployment
from ...decoding.remedies import GUARD, UNTOUCHED, setting_name
from ...detect.detection import TextLoop
from ...heads.readings import COMPARED
from ...report.display import Block, details, findings, heading, note, table
from ...report.marked_text import TEXT_STYLE, marked_tokens, span, with_visible_whitespace
from ...report.theme import CONDITION_STYLES
from ...report.wording import counted, listed, signed
from ...studies.remedies.findings import deployment_block
from ..cure.page import recommendation, risk
from .inexact import loop_parts, probability_by_part
from .remedies import MOST_REPEATED
from .result import Diagnosis
from .tokens import easiest_exit
from .why import quoted, why

_WIDTH = 100
_HEADS_SHOWN = 5
_KINDS = {
    "exact": "an exact loop of characters",
    "counting": "a counting loop, whose copies differ in a number or a growing part",
    "template": "a template loop, whose copies keep one frame and change a slot",
    "reworded": "a reworded loop, whose copies say the same in other words",
}


def shown(result: Diagnosis) -> Block:
    blocks = [marked_text(result)]
    if not result.loop and result.text_loop:
        blocks += [*_inexact(result.tokens, result.text_loop), *_recommended(result)]
    elif result.loop:
        exit_ = easiest_exit(result.tokens)
        blocks = [
            marked_text(result, outlined=exit_.name),
            heading("Why it loops", 4),
            *why(result),
            heading("Where it was easiest to leave", 4),
            note(
                f"At token {exit_.name + 1}, in copy {exit_['copy']}, {quoted(exit_.token)} had probability",
                f"{exit_.probability:.2f} and its rival {quoted(exit_.rival)} had {exit_.rival_probability:.2f}.",
                _after_exit(result),
            ),
            heading("Confidence by copy", 4),
            *_confidence(result.confidence),
            heading("Heads", 4),
            *_heads(result),
            *_recommended(result),
            heading("The mildest setting that acts on every token", 4),
            *_remedy(result),
            note("These are measurements of one text. They do not show how this model loops in general."),
        ]
    lines = (line for block in blocks for line in [*block.text.splitlines(), ""])
    text = "\n".join(fill(line, _WIDTH, drop_whitespace=len(line) > _WIDTH) for line in lines)
    return Block("".join(block.html for block in blocks), text.rstrip())


def marked_text(result: Diagnosis, outlined: int | None = None) -> Block:
    """Give the verdict, and the text with its loop marked."""
    tokens, key = result.tokens, []
    if not result.loop and result.text_loop:
        tokens = tokens.assign(copy=loop_parts(tokens, result.text_loop))
        key = [note("The first copy is marked alone, and all the later ones as one.")]
    blocks = [findings(verdict(result)), marked_tokens(result.prompt, tokens, outlined), *key]
    return Block("".join(block.html for block in blocks), "\n\n".join(block.text for block in blocks))


def verdict(result: Diagnosis) -> str:
    loop, count = result.loop, len(result.tokens)
    given = result.given and not result.top_p
    subject = f"The given continuation, read by {result.model}" if given else f"{result.model}"
    subject += f" without {listed(result.ablated)}" if result.ablated else ""
    subject += f", sampling at top-p {result.top_p:g} with seed {result.seed}," if result.top_p else "," * given
    unread = f" Its last {counted(result.unread_tokens, 'token')} were not read." if result.unread_tokens else ""
    if loop:
        onset, end = loop.onset, loop.onset + loop.length
        what = f"repeats a unit of {counted(loop.period, 'token')} {loop.length // loop.period} times"
        kinds = dict.fromkeys(found.kind for found in result.text_loops if found.kind != "exact")
        more = f" The text also loops inexactly ({listed(kinds)}), which is not examined." if kinds else ""
    elif found := result.text_loop:
        inside = loop_parts(result.tokens, found).to_numpy().nonzero()[0]
        onset, end = int(inside[0]), count if found.at_end else int(inside[-1]) + 1
        what = f"falls into {_KINDS[found.kind]}"
        more = " The prompt seems to ask for this repetition." if result.asked_for else ""
    else:
        ending = "and then ends" if result.ended and not unread else "with no loop in them"
        return (
            f"No loop. {subject} {'has' if given else 'writes'} {counted(count, 'token')} {ending}. "
            f"A loop takes three copies or near-copies, and about 20 tokens.{unread}"
        )
    fate = "and is still looping at the last" if end == count else f"and leaves the loop after token {end}"
    fate = "and then ends" if end == count and result.ended and not unread else fate
    return f"{subject} loops. After {counted(onset, 'token')} of {count:,}, it {what}, {fate}.{more}{unread}"


def _inexact(tokens: pd.DataFrame, loop: TextLoop) -> list[Block]:
    means = probability_by_part(tokens, loop).set_axis(["Where", "Tokens", "Mean probability"], axis=1)
    return [
        heading("How likely the model found it", 4),
        table(means),
        note(
            "The measures by copy, the heads and the mildest setting need exact copies (the same tokens three times",
            "in a row, and 20 in all), so they were not taken. Another prompt or more tokens may give such a loop.",
        ),
    ]


def _confidence(confidence: pd.DataFrame) -> list[Block]:
    means = confidence.pivot_table("probability", "copies_in_context", "condition").reindex(columns=list(COMPARED))
    labels = [CONDITION_STYLES[condition].label for condition in COMPARED]
    header = "".join(f'<th style="text-align:left">{label}</th>' for label in ["Copies before it", *labels])
    rows = "".join(
        f"<tr><td>{copies}</td>{''.join(_bar(row[condition], condition) for condition in COMPARED)}</tr>"
        for copies, row in means.iterrows()
    )
    plain = means.set_axis(labels, axis=1).rename_axis("Copies before it").T
    return [
        note(
            "The mean probability of the next copy’s tokens, here (Natural) and with the unit alone as context (ICL).",
            "The comparison favours Natural wherever the model chose these tokens itself.",
        ),
        Block(f"<table><tr>{header}</tr>{rows}</table>", plain.to_string(na_rep="–", float_format="{:.2f}".format)),
    ]


def _bar(value: float, condition: str) -> str:
    if pd.isna(value):
        return '<td style="text-align:left">–</td>'
    style = (
        f"display:inline-block;height:.7em;width:{160 * value:.0f}px;background:{CONDITION_STYLES[condition].colour}"
    )
    return f'<td style="text-align:left;white-space:nowrap">{value:.2f} <span style="{style}"></span></td>'


def _heads(result: Diagnosis) -> list[Block]:
    if result.head_problem:
        return [note(result.head_problem)]
    top = result.heads.head(_HEADS_SHOWN)
    effects = {CONDITION_STYLES[name].label: [signed(value, ".2f") for value in top[name]] for name in COMPARED}
    return [
        note(
            f"Gradients shortlisted {len(result.heads)} heads, and each was then set to its mean over human text.",
            "This is how far that lowers the log-odds of the third copy’s tokens, in nats:",
        ),
        table(pd.DataFrame({"Head": top["head"], **effects})),
        *([] if result.removals.empty else [note(_removal(result))]),
    ]


def _removal(result: Diagnosis) -> str:
    last = result.removals[~result.removals.random].iloc[-1]
    controls, heads = result.removals[result.removals.random], listed(last.heads.split())
    trial = f"{result.trial_tokens} tokens after the second copy"
    if not last.broken:
        fate = "strays from the unit but is in a loop" if last.left else "is still in this loop"
        return f"No set that was tried breaks it: without {heads}, the model {fate} {trial}."
    chance = (
        f"The same is true for {controls.broken.sum()} of {counted(len(controls), 'random set')} from the same layers."
        if len(controls)
        else "Those layers have no other set to compare it with."
    )
    return (
        f"Without {heads}, the model is in no exact loop {trial}. {chance} This trial starts inside the loop. From "
        "the prompt, the model without those heads writes another text, which can still loop."
    )


def _remedy(result: Diagnosis) -> list[Block]:
    trial = f"from the end of the second copy, for {result.trial_tokens} tokens"
    if result.remedies.empty:
        return [note(f"None was tried: plain greedy decoding {trial}, ends in no exact loop.")]
    best, tried = result.remedies.iloc[0], len(result.remedies)
    method = (
        f"{tried} settings were each tried once, the weakest strengths first, {trial}. To count, one must stop short "
        f"of any exact loop, and repeat at most {MOST_REPEATED:.0%} of its 4-grams."
    )
    method += "" if result.held else " From there, plain greedy decoding strays from the unit but ends in a loop."
    if not best.broken:
        return [note(method, "None did.")]
    text = best.text + (" [end of text]" if best.ended else "")
    return [
        note(
            method,
            f"Of the {result.remedies.broken.sum()} that did, {setting_name(best.remedy, best.strength)} overruled",
            f"the model’s first choice least often, at {best.overruled:.0%} of steps. It wrote:",
        ),
        _written(text),
        note(risk(best.remedy)),
        details(
            "To deploy it", deployment_block(deployment(best.remedy, best.strength, len(result.tokens), result.setup))
        ),
    ]


def _after_exit(result: Diagnosis) -> str:
    if not (way := result.after_exit):
        return ""
    fate = "leads into a loop again" if way.loops else "ends the text" if way.ended else "leads to no loop at once"
    return f"Taking the rival, and then the likeliest tokens, {fate}."


def _recommended(result: Diagnosis) -> list[Block]:
    way, blocks = result.guarded, list[Block]()
    cure = result.evidence if result.evidence and result.evidence.scores.loops[0] else None  # else it shows no cure
    if cure:
        best = cure.scores.remedy[0]
        blocks.append(note(*recommendation(cure), "" if best == UNTOUCHED else risk(best)))
    if way and not way.loops:
        advice = 'Try the guard, as remedy="guard". ' * (not cure)
        blocks += [
            note(f"{advice}The guard goes back to this loop’s first copy, and the text then has no loop:"),
            _written(way.text + " [end of text]" * way.ended),
            *([] if cure else [note(risk(GUARD), "rl.cure measures that on your requests and on tasks of copying.")]),
        ]
    elif way:
        blocks.append(note("The guard does not cure this text: it raises an alarm, but the loop returns."))
    else:
        blocks.append(note("The guard leaves this text alone: the repetition is short, or the prompt explains it."))
    return [heading("What to do", 4), *blocks]


def _written(text: str) -> Block:
    return Block(f'<div style="{TEXT_STYLE};margin:.5em 1.5em">{span("remedied", text)}</div>', _plain(text))


def _plain(text: str) -> str:
    return with_visible_whitespace(text, spaces=False)
