"""Answer every request plainly and under each remedy, and count the harm that each does."""

from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd

from ...decoding.remedies import GUARD, MODEL_DEFAULTS, UNTOUCHED, contestants, one_setting, setting_name
from ...decoding.remedy_choosers import chooser, model_defaults
from ...decoding.sampling import row_keys
from ...detect.guard import PENALTIES
from ...detect.reasoning import missing_mark
from ...errors import InputError, require_count, require_seed
from ...methods.remedies.engines import Setup
from ...methods.remedies.judge import Case, Setting, judged_by_detector, try_settings
from ...models.chat import is_conversation
from ...models.inputs import listed
from ...models.loading import load_model
from ...models.model import Model, require_model
from ...models.products import narrow_passes
from ...models.vocabulary import Prompt, Vocabulary
from ...progress import portion, progress
from ...serve.upstream import checked_base
from ...store import Store
from .requests import REQUESTS
from .result import Cure
from .served import Served
from .tasks import MOST_TASKS, Task, wanted_tasks

# The remedies that did least harm to a small chat model, each at its best strength. See figures/remedies.md.
RIVALS = ("dry=0.05", "no_repeat_ngram=20", "min_p=0.05", "repetition_penalty=1.1")
_SPARE_TOKENS = 24  # a task may take this many more than its solution, enough to show one copy too many
_CASES_BETWEEN_SAVES = 64
_SHORT = 0.5  # an answer that ends with less than this share of the plain one's text, before any loop, was cut short


def cure(
    model: Model | str | Path,
    requests: Iterable[Prompt] | None = None,
    *,
    remedies: Iterable[str] | None = None,
    max_new_tokens: int = 320,
    tasks: int = 25,
    seed: int = 0,
    checkpoints: str | Path | None = None,
    server: str | None = None,
    system_prompt: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Cure:
    """Find which requests loop under greedy decoding, try each remedy on all of them, and recommend one.

    Each remedy also meets those of `tasks` built-in tasks of wanted repetition that the model passes unaided.
    A model that is given by name is loaded with its chat template. With a folder as `checkpoints`, it resumes.
    With the base address of a `server`, the model is the one that it serves under that name, and nothing is kept.
    """
    settings = checked_settings(remedies, max_new_tokens, tasks, seed)
    offered = REQUESTS if requests is None else listed(requests, "requests")
    given = {number: one for number, one in enumerate(offered, start=1) if not isinstance(one, str) or one.strip()}
    if not given:
        raise InputError("requests is empty. Leave it out to use the built-in ones.")
    chosen = dict(enumerate(wanted_tasks(tasks, seed), start=len(given)))
    if server is not None:
        setup = Setup(True, template_options=dict(template_options or {}), system_prompt=system_prompt)
        fields = setup.request_fields | {"model": str(model), "max_tokens": max_new_tokens, "seed": seed}
        turns, served = [_as_turns(request, setup) for request in given.values()], Served(checked_base(server), fields)
        kind, whole = served.answers(turns, chosen, settings, by_default=remedies is None)
        about, asked = (str(model), "", setup._replace(served=(served.base, kind))), list(map(_as_text, given.values()))
    else:
        if isinstance(model, str | Path):
            model = load_model(model, chat=True, system_prompt=system_prompt, template_options=template_options)
        elif system_prompt or template_options:
            raise InputError("This model is loaded already. Give system_prompt and template_options to load_model.")
        require_model(model)
        settings += [Setting(MODEL_DEFAULTS)] if remedies is None and model_defaults(model) else []
        whole = _decoded(model, given, chosen, settings, max_new_tokens, seed, checkpoints)
        about = model.name, model.revision, Setup.of(model)
        asked = [_as_text(one) or whole.prompt[whole.case == case].iloc[0] for case, one in enumerate(given.values())]

    whole["request"] = whole.case.map(dict(enumerate([*asked, *(task.request for task in chosen.values())])))
    answers = compared(whole[whole.case < len(given)].drop(columns="passed").reset_index(drop=True))
    _refuse_unfinished_reasoning(answers[answers.remedy == UNTOUCHED], max_new_tokens)
    answers["number"] = answers.case.map(dict(enumerate(given)))
    tried = whole[whole.case >= len(given)].reset_index(drop=True)
    tried["kind"] = [chosen[case].kind for case in tried.case]
    return Cure(*about, max_new_tokens, answers, tried, harms(answers, tried), requests is None)


def _decoded(
    model: Model,
    given: Mapping[int, Prompt],
    tasks: Mapping[int, Task],
    settings: Sequence[Setting],
    limit: int,
    seed: int,
    checkpoints: str | Path | None,
) -> pd.DataFrame:
    if Setting(MODEL_DEFAULTS) in settings:
        chooser(MODEL_DEFAULTS, 0, model)  # refused now, if at all
    if checkpoints is not None and model.altered:
        raise InputError("The model is hooked or edited, which no checkpoint can tell. Leave out checkpoints.")
    # With a stand-in for each empty row, so that an error gives a request's own number.
    numbered = model.vocabulary.prompt_ids([given.get(number, "?") for number in range(1, max(given) + 1)], limit)
    prompts = [numbered[number - 1] for number in given]
    cases = [Case(ids, len(ids), limit, key) for ids, key in zip(prompts, row_keys(prompts, seed), strict=True)]
    begun = {number: case for number, task in tasks.items() if (case := _begun(model.vocabulary, task, seed))}
    return _answered(model, dict(enumerate(cases)) | begun, tasks, settings, Store(checkpoints))


def _refuse_unfinished_reasoning(plain: pd.DataFrame, limit: int) -> None:
    thinking = [row.loop == "" and not row.ended and missing_mark(row.prompt, row.text) for row in plain.itertuples()]
    if 2 * sum(map(bool, thinking)) > len(plain):
        raise InputError(
            f"Most replies are still reasoning after {limit:,} tokens, so there are no answers to judge. "
            "Raise --max-new-tokens, or give --template-options enable_thinking=false."
        )


def checked_settings(remedies: Iterable[str] | None, max_new_tokens: int, tasks: int, seed: int) -> list[Setting]:
    """Check all that needs no model, and return the settings to try."""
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
    return [Setting(*setting) for setting in settings]


def compared(answers: pd.DataFrame) -> pd.DataFrame:
    """Compare each judged answer with the plain answer to the same `case`."""
    plain = answers[answers.remedy == UNTOUCHED].set_index("case").loc[answers.case].set_axis(answers.index)
    return answers.assign(
        looped=plain.loop != "",
        changed=answers.text != plain.text,
        cut_short=answers.gave_up | (answers.ended & (answers.text.str.len() < _SHORT * plain.before_loop)),
        tokens_saved=plain.tokens - answers.tokens,
    )


def harms(answers: pd.DataFrame, tasks: pd.DataFrame) -> pd.DataFrame:
    """Return a row of counts for each setting, the least `harm` first.

    Harm adds three shares: loops left, started or cut short; good answers changed; and tasks broken.
    """
    rows, solvable = [], int(tasks.passed[tasks.remedy == UNTOUCHED].sum())
    for (remedy, strength), group in answers.groupby(["remedy", "strength"], sort=False):
        loops, good = group[group.looped], group[~group.looped]
        passed = int(tasks.passed[(tasks.remedy == remedy) & (tasks.strength == strength)].sum())
        failed = (group.loop != "") | (group.looped & group.cut_short)
        shares = [(failed.sum(), len(loops)), (good.changed.sum(), len(good)), (solvable - passed, solvable)]
        rows.append(
            {
                "remedy": remedy,
                "strength": strength,
                "setting": setting_name(remedy, strength),
                "loops": len(loops),
                "loops_fixed": ((loops.loop == "") & ~loops.cut_short).sum(),
                "new_loops": (good.loop != "").sum(),
                "good": len(good),
                "good_changed": good.changed.sum(),
                "cut_short": group.cut_short.sum(),
                "tasks": solvable,
                "tasks_passed": passed,
                "tokens_saved": group.tokens_saved.sum(),
                "tokens_discarded": group.discarded.sum(),
                "harm": sum(count / max(1, total) for count, total in shares),
            }
        )
    # Of equals the earlier wins, and no remedy comes first.
    return pd.DataFrame(rows).sort_values("harm", kind="stable", ignore_index=True)


def _answered(
    model: Model, cases: Mapping[int, Case], tasks: Mapping[int, Task], settings: Sequence[Setting], store: Store
) -> pd.DataFrame:
    """Answer plainly first: that tells which tasks count, and a guard starts from the plain answer."""

    def judged(label: str, cases: Mapping[int, Case], settings: Sequence[Setting]) -> pd.DataFrame:
        with progress(label, len(cases)):
            table = judged_by_detector(_written(model, cases, settings, store), model.vocabulary)
        return table.assign(
            passed=[row.case in tasks and tasks[row.case].passes(row.text) for row in table.itertuples()]
        )

    with model.in_use(), narrow_passes(model.bridge):
        plain = judged("Answering", cases, [Setting(UNTOUCHED)])
        kept = plain[plain.passed | ~plain.case.isin(tasks)].itertuples()
        again = {row.case: cases[row.case]._replace(plain=(row.generated_ids, row.ended)) for row in kept}
        return pd.concat([plain, judged("Trying remedies", again, settings)], ignore_index=True)


def _written(model: Model, cases: Mapping[int, Case], settings: Sequence[Setting], store: Store) -> pd.DataFrame:
    """Keep a file for each setting and batch of cases, and try together the settings that have none yet."""
    identity = [model.revision, str(model.dtype), model.device.type, sorted(model.end_ids), model_defaults(model)]
    identity.append(model.vocabulary.bans)
    identity += map(version, ("repetition-lab", "torch", "transformers"))
    # Every row of a batch pays for attention over its longest.
    order = sorted(cases, key=lambda number: len(cases[number].context_ids) + cases[number].new_tokens)
    tables = []
    for first in range(0, len(order), _CASES_BETWEEN_SAVES):
        numbers = order[first : first + _CASES_BETWEEN_SAVES]
        batch = [cases[number] for number in numbers]
        keys = {one: [identity, batch, one, one.remedy == GUARD and PENALTIES] for one in settings}
        found = {setting: store.read("answers", key) for setting, key in keys.items()}
        missing = [setting for setting in settings if found[setting] is None]
        with portion(len(batch)):
            for setting, table in try_settings(model, batch, missing).groupby(["remedy", "strength"]):
                found[Setting(*setting)] = table = table.drop(columns=["heads", "loss", "overruled"])
                store.write("answers", keys[Setting(*setting)], table)
        tables += [table.assign(case=numbers, place=place) for place, table in enumerate(found.values())]
    return pd.concat(tables).sort_values(["place", "case"], ignore_index=True).drop(columns="place")


def _begun(vocabulary: Vocabulary, task: Task, seed: int) -> Case | None:
    """Return a task with its answer begun, unless it does not fit the model's context."""
    prompt = vocabulary.rendered(task.request) if vocabulary.chat else f"{task.request}\n\nAnswer:\n"
    ids = ([] if vocabulary.chat else vocabulary.start_ids) + vocabulary.encode(prompt)
    opening = vocabulary.encode_after(ids, task.opening)
    remaining = len(vocabulary.encode(task.solution)) - len(opening) + _SPARE_TOKENS
    fits = len(ids) + len(opening) + remaining <= vocabulary.context_length
    return Case(ids + opening, len(ids), remaining, row_keys([ids], seed)[0]) if fits else None


def _as_turns(request: Any, setup: Setup) -> list[dict[str, Any]]:
    if not (isinstance(request, str) or is_conversation(request)):
        raise InputError("A server takes strings and conversations as requests, and no token ids.")
    turns = [{"role": "user", "content": request}] if isinstance(request, str) else list(map(dict, request))
    return turns if turns[0].get("role") == "system" else [*setup.system_turns, *turns]


def _as_text(request: Any) -> str:
    if is_conversation(request):
        return "\n".join(f"{turn['role']}: {turn.get('content') or ''}" for turn in request)
    return request if isinstance(request, str) else ""
