"""The settings of a run. Each is a flag of `repetition-lab run` and a notebook parameter."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from ..decoding.remedies import USUAL
from ..errors import InputError, unknown_name
from ..progress import say
from ..text.prompts import WHOLE_DOCUMENT
from .fields import Conditions, Grid, Options, Probability, Remedies, Whole, validated
from .profiles import PROFILES

# Runs that differ only in these have the same results, rounding aside.
WITHOUT_EFFECT = ("shard_size", "toy_workers", "workers", "scheduler")


class SharedSettings(BaseModel):
    """The model, the corpus and the machine. The values here are the deep profile's."""

    # papermill turns a name such as 2024 into a number.
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_min_length=1)

    profile: str = Field("quick", description=f"the size of the run: {', '.join(PROFILES)}")
    model: str = Field("EleutherAI/pythia-70m", description="a hub name or a folder")
    revision: str | None = Field(None, description="a branch, tag or commit of the model")
    device: str | None = Field(None, description="a torch device; CUDA if there is any, or else the CPU")
    dtype: Literal["float32", "bfloat16", "float16"] = Field("float32", description="the model's precision")
    chat: bool = Field(False, description="give each prompt as a user's turn in the model's chat template")
    system_prompt: str | None = Field(None, description="with chat: a system turn before each prompt")
    template_options: Options | None = Field(None, description="with chat: such as enable_thinking=false")
    trust_remote_code: bool = Field(False, description="let the model run code of its own")
    corpus: str = Field("builtin", description="builtin, a hub data set, a file, or a folder of text files")
    corpus_config: str | None = Field(None, description="a hub data set's configuration")
    corpus_split: str | None = Field(None, description="a hub data set's split, or else train")
    column: str = Field("text", description="the corpus's text column")
    encoding: str = Field("utf-8", description="the corpus file's encoding")
    prompts: Whole = Field(128, ge=1, description="how many prompts to draw")
    prompt_characters: Whole = Field(50, ge=1, description="how much of a document is its prompt; with chat, all")
    max_new_tokens: Whole = Field(300, ge=1, description="the most tokens to generate from a prompt")
    cycles: Whole = Field(10, ge=1, description="how many cycles to measure")
    seed: Whole = Field(0, ge=0, lt=2**64, description="seeds every random draw")
    shard_size: Whole = Field(128, ge=1, description="how many prompts to finish between saves")
    # These change no result, so they are left out of what describes a run.
    workers: Whole | None = Field(None, ge=1, exclude=True, description="start this many Dask workers on this machine")
    scheduler: str | None = Field(None, exclude=True, description="join a Dask cluster, such as tls://node1:8786")


class Settings(SharedSettings):
    """Adds the notebooks' own, in the report's order."""

    lens_prompts: Whole = Field(1000, ge=10, description="how many other prompts to train each lens on")
    lens_positions: Literal["both", "prompt", "document"] = Field(
        "both", description="train a lens at the ends of prompts (prompt), inside documents (document), or both"
    )
    readout: Literal["first_token", "copy"] | Annotated[Whole, Field(ge=1)] = Field(
        "first_token", description="read heads at each copy's first_token, over the whole copy, or at a place such as 2"
    )
    contrast_pairs: Whole = Field(1000, ge=1, description="the most pairs to measure contrast in")
    shown_head: str | None = Field(None, description="a head to mark in the figures, such as L3H1")

    script_pairs: Whole = Field(24, ge=1, description="the most pairs to read as the authors' scripts do")
    script_prompts: Whole = Field(200, ge=10, description="how many other prompts to train the scripts' lens on")
    script_epochs: Whole = Field(1, ge=1, description="how often that training goes through them")
    script_seeds: Whole = Field(3, ge=0, description="how many times to train that lens; 0 leaves out their Figure 2")
    script_layers: Grid[Whole] | None = Field(None, description="its layers; or else the paper's, or up to six")
    script_walk: bool = Field(True, description="also take the steps that lead from our lens to the scripts'")

    top_p_values: Grid[Probability] = Field([0.0, 0.3, 0.6, 0.9], description="the values of p to sweep")
    top_p_cycles: Grid[Annotated[Whole, Field(ge=0)]] = Field([0, 1, 2], description="the cycles to sample from")
    top_p_pairs: Whole = Field(24, ge=1, description="the most pairs to sweep")

    ablation_pairs: Whole = Field(48, ge=2, description="the most pairs to ablate heads in; half are held out")
    ablated_heads: Whole = Field(48, ge=1, description="how many heads to ablate one by one, if the model has more")
    ablation_tokens: Whole = Field(100, ge=20, description="how many tokens to generate without a set of heads")
    random_sets: Whole = Field(3, ge=1, description="how many random sets of heads to set beside each chosen one")
    human_documents: Whole = Field(16, ge=1, description="how many documents to measure the loss on")

    remedies: Remedies = Field(USUAL, description="the remedies to compare, each as name or name=strength")
    remedy_pairs: Whole = Field(20, ge=2, description="the most pairs to compare remedies on; half are held out")
    remedy_tokens: Whole = Field(100, ge=20, description="how many tokens to generate under each remedy")

    toy_characters: Whole = Field(40_000_000, ge=1000, description="the most text to draw for the data study")
    toy_context: Whole = Field(128, ge=16, description="the tokens in a row of the data study")
    toy_vocabulary: Whole = Field(8192, ge=256, le=2**20, description="the most tokens in the data study's vocabulary")
    toy_ngram: Whole = Field(2, ge=1, description="how many tokens must recur to count as a repetition")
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
    def _agree(self) -> Self:
        if self.workers and self.scheduler:
            raise InputError("Give workers, to start a cluster here, or scheduler, to join one, but not both.")
        if self.toy_ngram >= self.toy_context:
            raise InputError(f"toy_ngram ({self.toy_ngram}) must be less than toy_context ({self.toy_context}).")
        if self.toy_width % self.toy_heads:
            raise InputError(f"toy_width ({self.toy_width}) must be a multiple of toy_heads ({self.toy_heads}).")
        if self.seed + self.toy_seeds > 2**64:
            raise InputError(f"seed plus toy_seeds must be at most {2**64}. Lower the seed.")
        return self


def resolve_settings(given: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> Settings:
    """Lay `given` over its profile, converting and checking each value. None keeps the profile's.

    `stored` holds the settings of the run that the folder already has.
    """
    for name in given:
        if name not in Settings.model_fields:
            raise unknown_name("parameter", name, Settings.model_fields)
    chosen = {name: value for name, value in given.items() if value is not None}
    profile = str(chosen.get("profile", "quick"))
    if profile not in PROFILES:
        raise unknown_name("profile", profile, PROFILES)
    settings = validated(Settings, PROFILES[profile] | chosen)
    if not settings.chat or "prompt_characters" in chosen:
        return settings
    if stored and stored.get("chat") and stored["prompt_characters"] == settings.prompt_characters:
        say(
            f"This folder's run cuts each request to {settings.prompt_characters} characters, and goes on so. "
            "For whole requests, use a new folder."
        )
        return settings
    return settings.model_copy(update={"prompt_characters": WHOLE_DOCUMENT})
