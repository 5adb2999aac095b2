"""Which tokens stand in for the whole vocabulary in a sampled softmax."""

from torch import Tensor


def inclusion_chances(weights: Tensor, count: int) -> Tensor:
    """Scale the weights into chances, so that about `count` tokens are drawn, the heaviest of them always."""
    chances = weights
    for _ in range(20):
        chances = (chances * count / chances.sum()).clamp(max=1)
    return chances
