"""What this study is expected to cost."""

from ...runs.timing import LEAD_IN, PERIOD, Cost, Timing, in_turn
from ..heads.cost import lens_cost

_PROMPT_TOKENS = 13
_WALKED_LENSES, _WALKED_READINGS = 3, 8


def cost(timing: Timing) -> Cost:
    settings, config, rates, stages = timing.settings, timing.config, timing.rates, timing.run.scripts
    pairs, walk = min(timing.pairs, settings.script_pairs), settings.script_walk
    layers = len(stages.layers_among(timing.run.model.head_layers))  # the run's own layout would write a shard
    text = pairs * (stages.cycles * PERIOD + LEAD_IN)
    tokens = len(stages.prompts) * _PROMPT_TOKENS
    passes = timing.passes((5 + 2 * walk) * text + (1 + walk) * tokens, 3 * text)
    step = config.d_model**2 * (2 * _PROMPT_TOKENS * config.n_heads * rates.product + 2 * rates.exponential)
    training = settings.script_seeds * stages.training_steps * step
    training += walk * _WALKED_LENSES * stages.batches * 10 * step
    rows = 2 * pairs * stages.cycles * layers * config.n_heads * (settings.script_seeds + walk * _WALKED_READINGS)
    reading = rows * config.d_vocab * (2 * config.d_head * rates.product + 2 * rates.exponential)
    lenses = 4 * layers * config.d_model**2 * (settings.script_seeds + walk * _WALKED_LENSES)
    own = Cost(layers * training + reading, 4 * tokens * (layers + 3) * config.d_model + 200 * rows, lenses + 40 * rows)
    return in_turn(passes, own, *([lens_cost(timing, "prompt")] if walk else []))
