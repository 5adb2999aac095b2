"""Say in words where a loop began, and which heads and neurons hold it."""

from typing import Any

from ...heads.targets import TARGETS
from ...report.display import Block, note
from ...report.marked_text import with_visible_whitespace
from ...report.wording import counted, listed
from .result import Diagnosis, NeuronTrial

_NAMED = 3
_LEAST_EFFECT = 0.1  # nats
_CLEAR_SHARE = 0.3  # of a head's attention
_ROLES = {
    "after_last": "copies: it looks at what followed the current token before",
    "previous": "looks at the previous token, which is what copying heads search by",
}


def why(result: Diagnosis) -> list[Block]:
    return [note(sentence) for sentence in (_entry(result), _heads(result), _neurons(result.neurons)) if sentence]


def quoted(token: str) -> str:
    return f"“{with_visible_whitespace(token, spaces=False)}”" if token else "part of a character"


def _entry(result: Diagnosis) -> str:
    copies = result.tokens.groupby("copy")
    first, means = copies.get_group(2).iloc[0], copies.probability.mean()
    return (
        f"It began at token {first.name + 1}, where {quoted(first.token)} opened a second copy of the text from token "
        f"{copies.get_group(1).index[0] + 1} on. The model gave that token a probability of "
        f"{first.probability:.2f}, and {quoted(first.rival)} {first.rival_probability:.2f}. The mean is "
        f"{means[2]:.2f} over the second copy, and {means[3]:.2f} over the third."
    )


def _heads(result: Diagnosis) -> str:
    if result.heads.empty:
        return ""
    holding = result.heads[result.heads.natural >= _LEAST_EFFECT].head(_NAMED)
    if holding.empty:
        return "No single head that was tried holds it: without any one, the third copy is about as likely."
    roles = " ".join(f"{head.head} {_role(head)}." for head in holding.itertuples())
    return f"Of the heads, it leans most on {listed(holding['head'])}. {roles}"


def _role(head: Any) -> str:
    if head.attention < _CLEAR_SHARE or head.target == "other":
        return "has no clear target of attention"
    return f"{_ROLES.get(head.target, f'looks at {TARGETS[head.target]}')} ({head.attention:.0%} of its attention)"


def _neurons(trial: NeuronTrial | None) -> str:
    if not trial:
        return ""
    return (
        f"Gradients picked {counted(len(trial.names), 'neuron')} for serving this loop more than wanted copying, "
        f"led by {listed(trial.names[:_NAMED])}. Without them, the third copy’s probability goes from "
        f"{trial.before:.2f} to {trial.after:.2f} (for as many random neurons, to {trial.after_random:.2f}), "
        f"and that of copying a name or a line of code from {trial.wanted_before:.2f} to {trial.wanted_after:.2f}. "
        "They were picked on this text, and may do little for another."
    )
