"""Fill the tables of docs/cure-evidence.md. Each stands between `<!-- KIND of NAME -->` and `<!-- end -->`."""

import re
from pathlib import Path

import pandas as pd
from scorecard_page import markdown_table

from replication_lib.decoding.remedies import UNTOUCHED, setting_name
from replication_lib.stats import wilson

PAGE = Path(__file__).parents[1] / "docs" / "cure-evidence.md"
TABLES = Path(__file__).parents[1] / "benchmarks" / "guard_results"
_PLACE = re.compile(r"(<!-- (\w+) of (\S+) -->\n).*?(?=<!-- end -->)", re.DOTALL)


def cure_page() -> str:
    kinds = {"detector": _by_detector, "reader": _by_reader, "designs": _designs, "rivals": _rivals}
    return _PLACE.sub(
        lambda place: f"{place[1]}\n{markdown_table(kinds[place[2]](place[3]))}\n\n", PAGE.read_text(encoding="utf-8")
    )


def answers(name: str) -> pd.DataFrame:
    """Give each answer its labels, and what the detector and the reader made of the plain answer to its request."""
    labels = pd.concat(pd.read_csv(file, dtype={"answer": str}) for file in TABLES.glob("labels*.csv"))
    labels = labels.set_index("answer").map({0: False, 1: True}.__getitem__)  # a blank label is an error
    table = pd.read_csv(TABLES / f"{name}.csv", dtype={"answer": str})
    table = table.assign(detected=table.loop.notna(), **labels.loc[table.answer].set_axis(table.index))
    plain = table[table.remedy == UNTOUCHED].set_index("case")
    return table.join(plain[["detected", "loops", "reads"]].add_prefix("plain_"), on="case")


def _by_detector(name: str) -> pd.DataFrame:
    tasks = pd.read_csv(TABLES / f"{name}-tasks.csv").groupby(["remedy", "strength"]).passed
    return pd.DataFrame(
        {
            "Remedy": setting_name(*setting),
            "Loops removed": _share(~group.detected[group.plain_detected]),
            "Other answers identical": _share(~group.changed[~group.plain_detected]),
            "Tasks still passed": _share(tasks.get_group(setting)),
        }
        for setting, group in answers(name).query("remedy != @UNTOUCHED").groupby(["remedy", "strength"], sort=False)
    )


def _by_reader(name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Remedy": setting_name(*setting),
            "Loops removed": _share(~group.loops[group.plain_loops]),
            "Loops that became answers": _share(group.reads[group.plain_loops]),
            "Other answers identical": _share(~group.changed[~group.plain_loops]),
            "Requests that get an answer": _share(group.reads),
        }
        for setting, group in answers(name).groupby(["remedy", "strength"], sort=False)
    )


def _designs(name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {"Design": f"`{design}`", "Still loop": _share(group.loops), "Read as answers": _share(group.reads)}
        for design, group in answers(name).query("alarms > 0").groupby("remedy", sort=False)
    )


def _rivals(name: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Remedy": row.setting,
            "Loops fixed": f"{row.loops_fixed} of {row.loops}",
            "New loops": str(row.new_loops),
            "Good answers changed": f"{row.good_changed} of {row.good}",
            "Tasks passed": f"{row.tasks_passed} of {row.tasks}",
            "Harm": f"{row.harm:.2f}",
        }
        for row in pd.read_csv(TABLES / f"{name}.csv").itertuples()
    )


def _share(flags: pd.Series) -> str:
    value, low, high = wilson(flags.sum(), len(flags))
    return f"{flags.sum()} of {len(flags)}, {value:.0%} ({100 * low:.0f}–{100 * high:.0f})"


if __name__ == "__main__":
    PAGE.write_text(cure_page(), encoding="utf-8")
