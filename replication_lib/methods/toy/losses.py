"""The next-token loss, over a sample of the vocabulary."""

import torch
from torch import Tensor
from torch.nn import functional

from ...lens.negatives import inclusion_chances
from .transformer import ToyTransformer

_NEGATIVES = 512
_FLATTENING = 0.6


def negative_chances(frequencies: Tensor) -> Tensor:
    """Give each token its chance of being a step's negative, so that about 512 are."""
    return inclusion_chances(frequencies**_FLATTENING, _NEGATIVES)


def sampled_loss(model: ToyTransformer, rows: Tensor, chances: Tensor, generator: torch.Generator) -> Tensor:
    """Estimate the softmax's sum from negatives drawn apart from the batch: its own tokens would punish copying.

    The last position is read too, though it predicts nothing: products are quicker at the rows' own, round length.
    """
    drawn = (torch.rand(len(chances), generator=generator) < chances).nonzero()[:, 0]
    negatives, correction = drawn.to(rows.device), chances[drawn].log().to(rows.device)
    # One lookup, since each makes a gradient the size of the whole embedding.
    tokens, sizes = torch.cat([rows.flatten(), negatives]), [rows.numel(), len(negatives)]
    vectors, negative_vectors = model.W_E.index_select(0, tokens).split(sizes)
    biases, negative_biases = model.b_U.index_select(0, tokens).split(sizes)
    states = model.states_from(vectors.unflatten(0, rows.shape)).flatten(0, 1)
    right = torch.linalg.vecdot(states, vectors.roll(-1, 0)) + biases.roll(-1)
    wrong = functional.linear(states, negative_vectors, negative_biases - correction)
    with torch.no_grad():  # the softmax gives these no gradient anyway
        wrong.masked_fill_(rows.flatten().roll(-1)[:, None] == negatives, -torch.inf)
    logs = torch.cat([right[:, None], wrong], dim=1).log_softmax(-1)[:, 0]
    return -logs.view_as(rows)[:, :-1].mean()
