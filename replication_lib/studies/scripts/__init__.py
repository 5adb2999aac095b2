"""The paper's Figures 1 and 2, from its text to its authors' published scripts, one difference at a time."""

from pydantic import BaseModel, Field

from ...runs.fields import Grid, Whole
from ...runs.study import Study


class ScriptSettings(BaseModel):
    script_pairs: Whole = Field(24, ge=1, description="the most pairs to read as the authors' scripts do")
    script_prompts: Whole = Field(200, ge=10, description="how many other prompts to train the scripts' lens on")
    script_epochs: Whole = Field(1, ge=1, description="how often that training goes through them")
    script_seeds: Whole = Field(3, ge=1, description="how many times to train that lens")
    script_layers: Grid[Whole] | None = Field(None, description="its layers; or else the paper's, or up to six")
    script_walk: bool = Field(True, description="also take the steps that lead from our lens to the scripts'")


STUDY = Study(
    notebook="03_scripts",
    tables=(
        "script_confidence",
        "script_curves",
        "script_gaps",
        "script_contrast",
        "script_heads",
        "script_leaders",
        "script_lenses",
        "script_tokens",
    ),
    settings=ScriptSettings,
    profiles={
        "smoke": {"script_pairs": 3, "script_prompts": 12, "script_seeds": 2},
        "paper": {"script_pairs": 200, "script_prompts": 10_000, "script_epochs": 10},
    },
    reads=("cycles", "lens_prompts"),
    stages="ScriptStages",
    versions={"script_confidence": 1, "script_lens": 1, "script_contrast": 1},
    documents=lambda settings: settings.prompts + settings.script_prompts,
)
