"""Which training text teaches a small transformer to repeat."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from ...errors import InputError
from ...methods.synthetic.conditions import named_conditions
from ...runs.fields import Grid, Probability, Whole, items
from ...runs.study import Study
from ..synthetic import SyntheticSettings

Conditions = Annotated[list[str], BeforeValidator(items), AfterValidator(named_conditions)]


class ToySettings(BaseModel):
    toy_conditions: Conditions = Field(
        ["kept/kept", "kept/uniform", "kept/observed", "uniform/kept", "uniform/uniform"],
        description="what to train toy models on: sequence/non-sequence pairs, no_repeats, or all",
    )
    toy_seeds: Whole = Field(1, ge=1, description="how many toy models to train on each condition")
    toy_tokens: Whole = Field(3_584_000, ge=1, description="how many tokens each toy model trains on")
    toy_layers: Whole = Field(2, ge=1, description="the toy model's depth")
    toy_width: Whole = Field(128, ge=2, description="the toy model's width")
    toy_heads: Whole = Field(4, ge=1, description="the toy model's heads in each layer")
    toy_positions: Literal["distance", "learned"] = Field(
        "distance", description="a bias for each distance, or learned absolute positions"
    )
    toy_tuning: Literal["standard", "early"] = Field(
        "standard", description="standard, or early for an earlier onset in the original"
    )
    toy_batch: Whole = Field(8, ge=1, description="the rows in a training step")
    toy_evaluation_steps: Whole = Field(250, ge=1, description="the steps between evaluations and checkpoints")
    toy_explanations: bool = Field(False, description="also test the post's two explanations, by training more models")
    toy_mixes: Grid[Probability] = Field([0.0, 0.5, 1.0], description="that test's mixes, from observed (0) to uniform")
    toy_workers: Whole | None = Field(None, ge=1, description="how many to train at once; or else one for each core")

    @model_validator(mode="after")
    def _heads_divide_the_width(self) -> Self:
        if self.toy_width % self.toy_heads:
            raise InputError(f"toy_width ({self.toy_width}) must be a multiple of toy_heads ({self.toy_heads}).")
        return self


STUDY = Study(
    notebook="07_toy_training",
    tables=(
        "toy_results",
        "toy_outcomes",
        "toy_performance",
        "toy_ratios",
        "toy_scores",
        "toy_planted_results",
        "toy_planted_scores",
        "toy_planted_outcomes",
        "toy_mix_results",
        "toy_mix_summaries",
        "toy_mixes",
        "toy_mix_correlations",
    ),
    settings=ToySettings,
    profiles={
        "smoke": {
            "toy_conditions": ["uniform/kept"],
            "toy_tokens": 10_240,
            "toy_width": 32,
            "toy_evaluation_steps": 20,
            "toy_mixes": [0, 1],
        },
        "paper": {"toy_conditions": ["all"], "toy_seeds": 3, "toy_tokens": 7_168_000, "toy_explanations": True},
    },
    reads=tuple(SyntheticSettings.model_fields),
    without_effect=("toy_workers",),
    stages="ToyStages",
    versions={"toy": 1},
    pretrained=False,
)
