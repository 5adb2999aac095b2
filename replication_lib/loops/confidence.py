"""How sure the model is of each copy of a unit."""

import pandas as pd

from ..errors import require_count
from ..models.memory import halving
from ..models.model import Model, uses_model
from ..models.products import narrow_passes
from ..progress import progress
from .contexts import contexts
from .pairs import CONDITIONS, copies_in_context, measured_cycles, with_pair_numbers
from .tables import require_pairs
from .tokens import measured_tokens


@uses_model
@halving
def cycle_tokens(model: Model, pairs: pd.DataFrame, *, cycles: int = 10) -> pd.DataFrame:
    """Return a row for each token of the copy that follows each cycle, in every condition that a pair has.

    A cycle counts if it is below `cycles`, its copy was really generated, and it fits the model's context.
    The columns are `token_table`'s, without strings and rivals, and those that `confidence` labels its rows with.
    """
    require_pairs(pairs, model.vocabulary, "unit", "prior_overlap")
    require_count("cycles", cycles)
    counts = pd.Series([measured_cycles(pair, cycles, model.vocabulary.context_length) for pair in pairs.itertuples()])
    kept = pairs.reset_index(drop=True).assign(pair=counts.index, copies=counts)[counts > 0]
    # A causal model reads every earlier cycle on its way to the last, so one text serves them all.
    natural = contexts(kept, cycles, "natural", or_fewer=True)
    shown = contexts(kept.assign(copies=kept.copies + 1), cycles + 1, CONDITIONS[1:], or_fewer=True)
    texts = pd.concat([natural, shown]).sort_values("pair", kind="stable", ignore_index=True)
    starts = [text.copy_starts[copies_in_context(text.condition, 0)] for text in texts.itertuples()]
    with narrow_passes(model.bridge), progress("Measuring confidence", len(texts)) as advance:
        tokens = measured_tokens(model, texts, starts, advance=advance)
    owners = with_pair_numbers(pairs.reset_index(drop=True)).iloc[tokens.pair].reset_index(drop=True)
    tokens = tokens.assign(
        pair=owners.pair.astype(int),
        prompt=owners.prompt,
        prior_overlap=owners.prior_overlap,
        cycle=tokens["copy"] - 1 - (tokens.condition != "natural"),
        copies_in_context=tokens["copy"] - 1,
    )
    return model.marked(tokens, pairs)


def confidence(model: Model, pairs: pd.DataFrame, *, cycles: int = 10) -> pd.DataFrame:
    """Return a row for each pair, condition and cycle below `cycles` whose copy was really generated.

    `probability` (of the unit's token) and `entropy` (in nats) are means over the copy that follows
    the cycle's context. `pair` is the pair's row number, unless they have such a column.
    """
    tokens = cycle_tokens(model, pairs, cycles=cycles)
    keys = ["prompt", "condition", "cycle", "copies_in_context", "pair", "unit", "prior_overlap"]
    means = tokens.groupby(keys, as_index=False, sort=False)[["probability", "entropy"]].mean()
    return model.marked(means, pairs)
