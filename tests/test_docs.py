import re

from helpers import PYTHIA, ROOT

import replication_lib as rl
from replication_lib.runs.settings import Settings


def test_the_readme_example_runs():
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    names = {}
    exec(example.replace("EleutherAI/pythia-70m", PYTHIA), names)
    assert {"natural", "icl"} <= set(names["confidence"].condition)


def test_the_reference_covers_every_parameter_and_export():
    listed = re.findall(r"^\| `(\w+)", (ROOT / "docs" / "reference.md").read_text(), re.MULTILINE)
    assert {*Settings.model_fields, *rl.__all__} <= set(listed)
