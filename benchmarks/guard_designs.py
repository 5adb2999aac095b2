"""Compare penalties for the guard, on requests that are kept apart from the reported ones."""

from collections import Counter
from collections.abc import Sequence

import pandas as pd
from guard import REPORTED, TOKENS, argument_parser, shuffled_requests

import replication_lib as rl
from replication_lib.decoding.choosers import greedy
from replication_lib.decoding.decoder import Row
from replication_lib.decoding.guard import Guard
from replication_lib.decoding.guarded_rows import finish_guarded, guarded
from replication_lib.decoding.penalties import dry_amounts
from replication_lib.loops.repeats import repeated_ngram_share
from replication_lib.models.model import Model


class PhrasesOnly(Guard):
    def amounts(self, generated: Sequence[int]) -> dict[int, float]:
        return dry_amounts(0.8 * 2 ** (self.alarms - 1), generated)


class WordsOnly(Guard):
    def amounts(self, generated: Sequence[int]) -> dict[int, float]:
        return {token: 0.3 * 2 ** (self.alarms - 1) * count for token, count in Counter(generated).items()}


def compare(model: Model, plain: pd.DataFrame, designs: Sequence[type[Guard]]) -> pd.DataFrame:
    """Return a row for each design and each answer that raises an alarm."""
    rows = {}
    for design in designs:
        for answer in plain.itertuples():
            ids, ended = answer.prompt_ids, answer.outcome == "ended"
            written = Row(ids + answer.generated_ids, len(ids), 0, 0, ended=ended)
            rows[design.__name__, answer.Index] = guarded(written, design(model.vocabulary, ids, retries=3), TOKENS)
    finish_guarded(model, list(rows.values()), greedy)
    return pd.DataFrame(
        {
            "design": design,
            "request": request,
            "returned": row.guard.alarms > 1,
            "gave_up": row.guard.gave_up,
            "ended": row.ended and not row.guard.gave_up,
            "repeated_4grams": repeated_ngram_share(row.generated),
            "text": model.vocabulary.decode(row.generated),
        }
        for (design, request), row in rows.items()
        if row.guard.alarms
    )


def main() -> None:
    parser = argument_parser(__doc__)
    parser.set_defaults(requests=80)
    options = parser.parse_args()
    model = rl.load_model(options.model, chat=True)
    plain = rl.generate(model, shuffled_requests(options.corpus)[REPORTED:][: options.requests], max_new_tokens=TOKENS)
    table = compare(model, plain, [PhrasesOnly, WordsOnly, Guard])
    print(table.drop(columns=["request", "text"]).groupby("design").mean().round(2))


if __name__ == "__main__":
    main()
