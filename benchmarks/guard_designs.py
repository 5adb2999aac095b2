"""Choose the guard's design and its rivals, on requests that are kept apart from the reported ones."""

import argparse
from unittest.mock import patch

import pandas as pd
from guard import REPORTED, TOKENS, argument_parser, shuffled_requests, store

import replication_lib as rl
from replication_lib.decoding import guard
from replication_lib.decoding.guard import Design
from replication_lib.models.model import Model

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


def designs(model: Model, requests: list[str], options: argparse.Namespace) -> None:
    def answers(remedy: str) -> pd.DataFrame:
        return rl.cure(
            model, requests[:DESIGN_REQUESTS], remedies=remedy, tasks=0, checkpoints=options.checkpoints
        ).answers

    tables = [answers("cut_off")]
    for name, design in DESIGNS.items():
        with patch.object(guard, "DESIGN", design):
            tables.append(answers("guard").query("remedy == 'guard'").assign(remedy=name))
    store("designs", pd.concat(tables), options)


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
