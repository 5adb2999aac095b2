"""What `diagnose` found."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from ...decoding.engines import Setup
from ...detect.detection import TextLoop
from ...loops.repeats import Repeat
from ...report.display import Block
from ..cure.result import Cure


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
    held: bool = False  # plain greedy decoding goes on repeating the unit from there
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
    def block(self) -> Block:
        from .findings import shown  # which imports this class

        return shown(self)

    def _repr_html_(self) -> str:
        return self.block.notebook_html

    def __repr__(self) -> str:
        return self.block.text
