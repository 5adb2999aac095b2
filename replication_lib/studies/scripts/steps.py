"""The differences between the paper's text and the scripts, in the order in which they are taken.

The scripts are github.com/mahautm/mechanisms-of-repetition at 41dfad75. Each step keeps those before it.
"""

CYCLES = 8  # the paper's figures run from cycle 0 to 7

FIGURE_1 = {
    "text": "The paper’s text",
    "highest": "The likeliest token’s probability",
    "later": "Windows one token later",
    "first_copy": "ICL starts with no copy seen",
    "last_period": "The unit is taken from the end",
    "start_twice": "Natural’s start is added twice",
}
FIGURE_2 = {
    "text": "The paper’s text",
    "last_period": "The unit is taken from the end",
    "second_token": "Natural scores the second token",
    "prompt_twice": "Natural’s prompt stands twice",
    "likeliest": "Only where the model agrees",
    "hidden_loss": "A loss over hidden dimensions",
    "every_token": "Trained at every token",
    "layer_map": "One map for each layer",
    "scripts": "Random start, one prompt a step",
}


def taken(steps: dict[str, str], step: str) -> set[str]:
    """Name the differences that hold at a step.

    >>> sorted(taken(FIGURE_1, "highest"))
    ['highest', 'text']
    """
    return {*list(steps)[: list(steps).index(step) + 1]}
