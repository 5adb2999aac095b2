"""What holds one loop up, and what gets out of it."""

from collections.abc import Callable, Sequence
from itertools import zip_longest

import pandas as pd

from ...decoding.decoder import decode
from ...decoding.remedies import GUARD, REMEDIES, UNTOUCHED, USUAL
from ...decoding.sampling import row_keys
from ...heads.attribution import attribution
from ...heads.effects import COPIES
from ...heads.means import Means, mean_activations
from ...heads.parts import list_parts, random_parts
from ...heads.readings import COMPARED
from ...heads.scores import copy_scores
from ...heads.targets import TARGETS, where_heads_look
from ...loops.confidence import confidence
from ...loops.contexts import contexts
from ...loops.pairs import build_pairs
from ...loops.probes import wanted_copies
from ...loops.repeats import Repeat
from ...loops.without_copies import holds_without_copies
from ...methods.remedies.judge import Case, Setting, judged_by_detector, judged_by_tokens, try_settings
from ...models.model import Model
from .result import MOST_REPEATED, Diagnosis, NeuronTrial, WayOut

_TRIAL_TOKENS = 60
_SHORTLIST = 8
_SET_SIZES = (1, 3, 8)
_RANDOM_SETS = 3
_NEURON_SHARE = 0.0025
_PROBES = 8

Trial = Callable[[Sequence[Setting]], pd.DataFrame]


def examine(
    result: Diagnosis, model: Model, prompt_ids: list[int], loop: Repeat, documents: list[str], seed: int
) -> None:
    """Fill in all that needs exact copies. Every trial starts at the end of the second copy."""
    generated, given = result.tokens.token_id.tolist(), loop.onset + COPIES * loop.period
    looping = _as_loop(prompt_ids, generated, loop).assign(bos=prompt_ids[0] == model.vocabulary.bos_id)
    pair, inside = build_pairs(looping).assign(pair=0, held_out=False), prompt_ids + generated[:given]
    tokens = min(max(_TRIAL_TOKENS, loop.period), model.vocabulary.context_length - len(inside))
    case = Case(inside, len(prompt_ids), tokens, row_keys([inside], seed)[0], scored=True)
    means = None if model.ablation_problem else mean_activations(model, documents)

    def trial(settings: Sequence[Setting]) -> pd.DataFrame:
        table = judged_by_tokens(try_settings(model, [case], settings, means or ()), given)
        left = table.generated_ids.map(lambda ids: ids[given:] != ids[given - loop.period : -loop.period])
        texts = ["".join(model.vocabulary.pieces(ids)[given:]) for ids in table.generated_ids]
        written = [ids[given:] for ids in table.generated_ids]
        return table.assign(generated_ids=written, text=texts, left=table.ended | left, broken=table.stopped)

    table = confidence(model, pair)
    compared = table.condition.isin(COMPARED) & table.copies_in_context.isin(table.cycle)
    result.confidence = table.loc[compared, ["condition", "copies_in_context", "probability", "entropy"]]
    for held in holds_without_copies(model, looping, documents).itertuples():
        result.needs = "nothing" if held.replaced else "copies" if held.with_copies else "context"
    result.trial_tokens, result.head_problem = tokens, model.ablation_problem
    result.after_exit = _after_exit(model, prompt_ids, result, max(_TRIAL_TOKENS, 3 * loop.period))
    if means:
        texts = contexts(pair, COPIES + 1).assign(prompt_length=len(prompt_ids))
        result.heads = _heads(model, texts, means)
        result.neurons = _neurons(model, texts[texts.condition == "natural"], means, seed)
    if not trial([Setting(UNTOUCHED)]).broken.item():
        result.remedies = _mildest(trial)
        if means:
            result.removals = _removals(model, list(result.heads["head"][result.heads.natural > 0]), trial, seed)


def under_guard(model: Model, prompt_ids: list[int], generated: list[int], ended: bool) -> WayOut | None:
    """Return what the guard makes of this text within its length, or None if it raises no alarm."""
    case = Case(prompt_ids, len(prompt_ids), len(generated), 0, plain=(generated, ended))
    (tried,) = try_settings(model, [case], [Setting(GUARD)]).itertuples()
    way = _way_out(model, prompt_ids, tried.generated_ids, tried.ended)
    return way._replace(loops=way.loops or tried.gave_up) if tried.alarms else None


def _after_exit(model: Model, prompt_ids: list[int], result: Diagnosis, tokens: int) -> WayOut:
    """Take the rival at the easiest exit, and decode on greedily."""
    exit_ = result.easiest_exit
    before = prompt_ids + result.tokens.token_id[: exit_.name].tolist()
    if exit_.rival_id in model.end_ids:
        return WayOut("", True, False)
    room = model.vocabulary.context_length - len(before) - 1
    (row,) = decode(model, [[*before, int(exit_.rival_id)]], min(tokens, room))
    return _way_out(model, prompt_ids, row.tokens[len(before) :], row.ended)


def _way_out(model: Model, prompt_ids: list[int], written: list[int], ended: bool) -> WayOut:
    table = pd.DataFrame({"prompt_ids": [prompt_ids], "generated_ids": [written], "ended": ended})
    (row,) = judged_by_detector(judged_by_tokens(table), model.vocabulary).itertuples()
    return WayOut(row.text, ended, bool(row.loop or not row.stopped))


def _mildest(trial: Trial) -> pd.DataFrame:
    """Try each remedy's weakest strength, then each one's next, until some setting has `broken` the loop.

    The mildest of those comes first: the one that `overruled` the model's first choice at the least share of steps.
    """
    ladders = [
        [Setting(name, float(step)) for step in REMEDIES[name].strengths] for name in USUAL if name != "ablation"
    ]
    tables = []
    for rung in zip_longest(*ladders):
        table = trial(list(filter(None, rung)))
        tables.append(table.assign(broken=table.stopped & (table.repeated_4grams <= MOST_REPEATED)))
        if tables[-1].broken.any():
            break
    columns = ["remedy", "strength", "generated_ids", "ended", "overruled", "repeated_4grams", "broken", "text"]
    return pd.concat(tables)[columns].sort_values(["broken", "overruled"], ascending=[False, True], ignore_index=True)


def _heads(model: Model, texts: pd.DataFrame, means: Means) -> pd.DataFrame:
    """Shortlist by attribution, and then ablate. A head's `target` is what gets most of its `attention`."""
    natural = texts[texts.condition == "natural"]
    names = list(attribution(model, natural, "head", means).nlargest(_SHORTLIST, "estimate").part)
    scores = copy_scores(model, texts, {name: [name] for name in names}, means)
    effects = scores.pivot_table("effect", "change", "condition").loc[names].rename_axis(index="head", columns=None)
    looks = where_heads_look(model, natural, names).set_index("head")[list(TARGETS)]
    looks["after_last"] += looks.pop("after_earlier")
    effects = effects.assign(target=looks.idxmax(axis=1), attention=looks.max(axis=1))
    return effects.sort_values("natural", ascending=False).reset_index()


def _removals(model: Model, helping: list[str], trial: Trial, seed: int) -> pd.DataFrame:
    """Remove ever more of the strongest heads until the loop is `broken`. Then compare that set with `random` ones."""
    tables = []
    for size in sorted({min(size, len(helping)) for size in _SET_SIZES} - {0}):
        chosen = helping[:size]
        tables.append(trial([Setting("ablation", heads=" ".join(chosen))]).assign(random=False))
        if tables[-1].broken.item():
            draws = (random_parts(model, chosen, seed, draw) for draw in range(1, _RANDOM_SETS + 1))
            controls = dict.fromkeys(" ".join(heads) for heads in draws if set(heads) != set(chosen))
            tables += [trial([Setting("ablation", heads=heads)]).assign(random=True) for heads in controls]
            break
    return pd.concat(tables, ignore_index=True)[["heads", "random", "left", "broken"]] if tables else pd.DataFrame()


def _neurons(model: Model, text: pd.DataFrame, means: Means, seed: int) -> NeuronTrial | None:
    """Shortlist by attribution on the last copy minus that on half of the probes. The other half test the set."""
    probes = wanted_copies(model, _PROBES, seed)
    if list_parts(model, "neuron").empty or probes.held_out.nunique() < 2:
        return None
    loop, wanted = (
        attribution(model, texts, "neuron", means).set_index("part").estimate
        for texts in (text, probes[~probes.held_out])
    )
    names = list((loop - wanted).nlargest(max(1, round(_NEURON_SHARE * len(loop)))).index)
    sets = {"own": names, "random": random_parts(model, names, seed)}
    scores = copy_scores(model, pd.concat([text, probes[probes.held_out]]), sets, means)
    found = scores.groupby(["condition", "change"]).probability.mean()
    return NeuronTrial(names, *found["natural"][["", "own", "random"]], *found["wanted"][["", "own"]])


def _as_loop(prompt_ids: list[int], generated: list[int], loop: Repeat) -> pd.DataFrame:
    """Make `generate`'s table. A single token counts as a cycle here, so that it makes a pair too."""
    written = {"prompt": "", "prompt_ids": prompt_ids, "generated_ids": generated[: loop.onset + loop.length]}
    return pd.DataFrame([written | {"outcome": "cycle", "onset": loop.onset, "period": loop.period, "sustained": True}])
