"""Answer every request plainly and under each remedy."""

from collections.abc import Iterable, Mapping
from numbers import Integral
from pathlib import Path

import pandas as pd

from ...decoding.decoder import Row
from ...decoding.engines import Setup
from ...decoding.remedies import GUARD, MODEL_DEFAULTS, UNTOUCHED, contestants, one_setting
from ...decoding.remedy_choosers import chooser, model_defaults
from ...decoding.sampling import row_keys
from ...errors import InputError, require_count, require_seed
from ...models.chat import is_conversation
from ...models.inputs import listed
from ...models.loading import load_model
from ...models.model import Model, require_model
from ...models.products import narrow_passes
from ...models.vocabulary import Prompt, Vocabulary
from .judging import judged, scores
from .requests import REQUESTS
from .result import Cure
from .tasks import MOST_TASKS, Task, wanted_tasks
from .written import Answers

# The four remedies that did least harm in benchmarks/guard_designs.py, each at its best strength there.
RIVALS = ("dry=0.05", "no_repeat_ngram=20", "min_p=0.05", "repetition_penalty=1.1")
_SPARE_TOKENS = 24  # a task may take this many more than its solution, enough to show one copy too many


def cure(
    model: Model | str | Path,
    requests: Iterable[Prompt] | None = None,
    *,
    remedies: Iterable[str] | None = None,
    max_new_tokens: int = 320,
    tasks: int = 25,
    seed: int = 0,
    checkpoints: str | Path | None = None,
) -> Cure:
    """Find which requests loop under greedy decoding, try each remedy on all of them, and recommend one.

    Each remedy also meets those of `tasks` built-in tasks of wanted repetition that the model passes unaided.
    A model that is given by name is loaded with its chat template. With a folder as `checkpoints`, it resumes.
    """
    settings = checked_settings(remedies, max_new_tokens, tasks, seed)
    offered = REQUESTS if requests is None else listed(requests, "requests")
    kept = {number: one for number, one in enumerate(offered, start=1) if not isinstance(one, str) or one.strip()}
    numbers, given = list(kept), list(kept.values())
    if not given:
        raise InputError("requests is empty. Leave it out to use the built-in ones.")
    model = load_model(model, chat=True) if isinstance(model, str | Path) else model
    require_model(model)
    if remedies is None and model_defaults(model):
        settings.append((MODEL_DEFAULTS, 0.0))
    if (MODEL_DEFAULTS, 0.0) in settings:
        chooser(MODEL_DEFAULTS, 0, model)  # refused now, if at all
    if checkpoints is not None and model.hooked:
        raise InputError("The model has a hook on it, which no checkpoint can tell. Leave out checkpoints.")
    vocabulary, chosen = model.vocabulary, wanted_tasks(tasks, seed)
    # With a stand-in for each empty row, so that an error gives a request's own number.
    numbered = vocabulary.prompt_ids([kept.get(number, "?") for number in range(1, numbers[-1] + 1)], max_new_tokens)
    prompts = [numbered[number - 1] for number in numbers]
    keys = row_keys(prompts, seed)
    cases = [Row(ids, len(ids), key, max_new_tokens) for ids, key in zip(prompts, keys, strict=True)]
    begun = {len(given) + number: row for number, task in enumerate(chosen) if (row := _begun(vocabulary, task, seed))}
    starts, plain, tables = dict(enumerate(cases)) | begun, dict[int, Row](), []
    store = Answers(model, checkpoints)
    with narrow_passes(model.bridge):
        for setting in settings:
            table = store.under(setting, starts, plain)
            answers = zip(table.case, table.text, strict=True)
            table["passed"] = [case in begun and chosen[case - len(given)].passes(text) for case, text in answers]
            tables.append(table)
            if not plain:
                for row in table.itertuples():
                    ids = row.prompt_ids
                    plain[row.case] = Row(ids + row.generated_ids, len(ids), starts[row.case].key, 0, ended=row.ended)
                starts = {case: starts[case] for case in table.case[table.passed | (table.case < len(given))]}
    whole = pd.concat(tables, ignore_index=True)
    asked = [_as_asked(vocabulary, request, ids) for request, ids in zip(given, prompts, strict=True)]
    whole["request"] = whole.case.map(dict(enumerate([*asked, *(task.request for task in chosen)])))
    answered = judged(whole[whole.case < len(given)].drop(columns="passed").reset_index(drop=True))
    tried = whole[whole.case >= len(given)].reset_index(drop=True)
    tried["kind"] = [chosen[case - len(given)].kind for case in tried.case]
    answered["number"] = [numbers[case] for case in answered.case]
    return Cure(
        model.name,
        model.revision,
        Setup.of(model),
        max_new_tokens,
        answered,
        tried,
        scores(answered, tried),
        requests is None,
    )


def checked_settings(
    remedies: Iterable[str] | None, max_new_tokens: int, tasks: int, seed: int
) -> list[tuple[str, float]]:
    """Check all that needs no model, and return the settings to try, no remedy first."""
    require_count("max_new_tokens", max_new_tokens)
    require_seed(seed)
    if isinstance(tasks, bool) or not isinstance(tasks, Integral) or not 0 <= tasks <= MOST_TASKS:
        raise InputError(f"tasks must be a whole number from 0 to {MOST_TASKS}, not {tasks!r}.")
    remedies = [GUARD, *RIVALS] if remedies is None else remedies
    entries = [remedies] if isinstance(remedies, str) else list(listed(remedies, "remedies"))
    if not entries or not all(isinstance(entry, str) for entry in entries):
        raise InputError('remedies must be a list of names, such as ["guard", "dry=0.8"].')
    settings = contestants(entries)
    if "ablation" in dict(settings):
        one_setting("ablation")  # which says why not
    return [(UNTOUCHED, 0.0), *settings]


def _begun(vocabulary: Vocabulary, task: Task, seed: int) -> Row | None:
    """Return a task with its answer begun, unless it does not fit the model's context."""
    prompt = vocabulary.rendered(task.request) if vocabulary.chat else f"{task.request}\n\nAnswer:\n"
    ids = ([] if vocabulary.chat else vocabulary.start_ids) + vocabulary.encode(prompt)
    opening = vocabulary.encode_after(ids, task.opening)
    remaining = len(vocabulary.encode(task.solution)) - len(opening) + _SPARE_TOKENS
    fits = len(ids) + len(opening) + remaining <= vocabulary.context_length
    return Row(ids + opening, len(ids), row_keys([ids], seed)[0], remaining) if fits else None


def _as_asked(vocabulary: Vocabulary, request: Prompt, ids: list[int]) -> str:
    if is_conversation(request):
        return "\n".join(f"{turn['role']}: {turn['content']}" for turn in request if isinstance(turn, Mapping))
    return request if isinstance(request, str) else vocabulary.decode(ids)
