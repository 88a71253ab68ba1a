"""The ends of an equal-tailed interval."""


def tails(prob: float) -> list[float]:
    """The two quantiles that have a share `prob` between them."""
    if not 0 < prob < 1:
        raise ValueError(f"prob must lie between 0 and 1, such as 0.9, not {prob!r}.")
    return [(1 - prob) / 2, (1 + prob) / 2]
