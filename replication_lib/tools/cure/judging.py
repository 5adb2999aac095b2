"""What a remedy did to each answer, and which remedy did least harm."""

import pandas as pd

from ...decoding.remedies import UNTOUCHED, setting_name
from ...detect.detection import TextLoop, find_loops
from ...detect.echoes import first_echo

SETTING = ["remedy", "strength"]
# An answer that ends with less than this share of the plain one's text, before any loop, was cut short.
_SHORT = 0.5


def judged(answers: pd.DataFrame) -> pd.DataFrame:
    """Add each answer's kind of `loop`, and compare it with the plain answer to the same `case`."""
    loops = [_first_loop(row.text, row.prompt, row.ended) for row in answers.itertuples()]
    table = answers.assign(
        loop=[found.kind if found else "" for found in loops],
        before_loop=[
            found.first_copy_end if found else len(text) for found, text in zip(loops, answers.text, strict=True)
        ],
    )
    plain = table[table.remedy == UNTOUCHED].set_index("case").loc[table.case].set_axis(table.index)
    return table.assign(
        looped=plain.loop != "",
        changed=table.generated_ids.map(tuple) != plain.generated_ids.map(tuple),
        cut_short=table.gave_up | (table.ended & (table.text.str.len() < _SHORT * plain.before_loop)),
        tokens_saved=plain.generated_ids.map(len) - table.generated_ids.map(len),
    )


def _first_loop(text: str, prompt: str, ended: bool) -> TextLoop | None:
    """An answer that ran out of tokens while going over its own phrases counts too, as an "echo"."""
    if loops := find_loops(text, prompt, finish_reason="stop" if ended else "length"):
        return loops[0]
    echo = None if ended else first_echo(text, prompt)
    return echo and echo._replace(kind="echo")


def scores(answers: pd.DataFrame, tasks: pd.DataFrame) -> pd.DataFrame:
    """Return a row of counts for each setting, the least `harm` first.

    Harm adds three shares: loops left, started or cut short; good answers changed; and tasks broken.
    """
    rows = []
    for (remedy, strength), group in answers.groupby(SETTING, sort=False):
        loops, good = group[group.looped], group[~group.looped]
        passed = tasks.passed[(tasks.remedy == remedy) & (tasks.strength == strength)]
        solvable = int(tasks.passed[tasks.remedy == UNTOUCHED].sum())
        failed = (group.loop != "") | (group.looped & group.cut_short)
        shares = [(failed.sum(), len(loops)), (good.changed.sum(), len(good)), (solvable - passed.sum(), solvable)]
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
                "tasks_passed": int(passed.sum()),
                "tokens_saved": group.tokens_saved.sum(),
                "tokens_discarded": group.discarded.sum(),
                "harm": sum(count / max(1, total) for count, total in shares),
            }
        )
    # Of equals the earlier wins, and no remedy comes first.
    return pd.DataFrame(rows).sort_values("harm", kind="stable", ignore_index=True)
