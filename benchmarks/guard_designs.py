"""Choose the guard's design and its rivals, on requests that are kept apart from the reported ones."""

import argparse

import pandas as pd
from guard import REPORTED, TOKENS, argument_parser, shuffled_requests, store

import replication_lib as rl
from replication_lib.decoding.choosers import greedy
from replication_lib.decoding.decoder import Row
from replication_lib.decoding.guard import Guard
from replication_lib.decoding.guarded_rows import finish_guarded, guarded
from replication_lib.decoding.pressure import Design
from replication_lib.models.model import Model
from replication_lib.models.products import narrow_passes

BOTH = Design(phrase=0.8, word=0.3, memory=TOKENS, ending=0, spares_spelling=False)
ENDING = BOTH._replace(ending=10, spares_spelling=True)
DESIGNS = {
    "phrases": BOTH._replace(word=0),
    "words": BOTH._replace(phrase=0),
    "both": BOTH,
    "both_ending": ENDING,
    "firm_ending": ENDING._replace(word=0.6),
    "firm_early_ending": ENDING._replace(word=0.6, ending=20),
    "firm_ending_recent": ENDING._replace(word=0.6, memory=160),
}
CANDIDATES = (
    *("dry=0.05", "dry=0.8", "dry_breakers=0.8", "dry_c=0.8", "no_repeat_ngram=8", "no_repeat_ngram=20"),
    *("frequency_penalty=0.3", "repetition_penalty=1.1", "min_p=0.05"),
)
DESIGN_REQUESTS, SCREENING_REQUESTS = 120, 48


def under(model: Model, plain: pd.DataFrame, name: str) -> pd.DataFrame:
    class Trial(Guard):
        design = DESIGNS.get(name, Guard.design)

    rows = [
        guarded(
            Row(ids + generated, len(ids), 0, 0, ended=ended),
            Trial(model.vocabulary, ids, model.end_ids, TOKENS, retries=0 if name == "cut_off" else 3),
        )
        for ids, generated, ended in zip(plain.prompt_ids, plain.generated_ids, plain.ended, strict=True)
    ]
    with narrow_passes(model.bridge):
        finish_guarded(model, rows, greedy)
    generated = [row.generated for row in rows]
    return plain.assign(
        remedy=name,
        generated_ids=generated,
        text=[*map(model.vocabulary.decode, generated)],
        ended=[row.ended for row in rows],
        gave_up=[row.guard.gave_up for row in rows],
        alarms=[row.guard.alarms for row in rows],
    )


def designs(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    first = rl.cure(model, requests[:DESIGN_REQUESTS], remedies="cut_off", tasks=0, checkpoints=options.checkpoints)
    plain = first.answers.query("remedy == 'none'")
    store("designs", pd.concat([plain, *(under(model, plain, name) for name in ["cut_off", *DESIGNS])]), options)


def rivals(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    result = rl.cure(model, requests[:SCREENING_REQUESTS], remedies=CANDIDATES, seed=1, checkpoints=options.checkpoints)
    result.scores.round(3).to_csv(options.tables / "rivals.csv", index=False)


def main() -> None:
    options = argument_parser(__doc__).parse_args()
    model, requests = rl.load_model(options.model, chat=True), shuffled_requests(options.corpus)[REPORTED:]
    designs(model, requests, options)
    rivals(model, requests, options)


if __name__ == "__main__":
    main()
