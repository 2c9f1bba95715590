"""ComBat's empirical Bayes step (Johnson, Li and Rabinovic 2007), from a site's moments alone."""

from torch import Tensor

_ROUNDS = 100


def empirical_bayes(means: Tensor, variances: Tensor, patients: float) -> tuple[Tensor, Tensor]:
    """Draw each feature's site mean and variance towards those of the site's other features.

    Both are in units of the pooled variance. The priors are normal and inverse gamma.
    """
    if len(means) < 2:
        return means, variances
    means, variances = means.double(), variances.double()
    prior_mean, prior_weight = means.mean(), patients * means.var()
    shape = 2 + variances.mean() ** 2 / variances.var().clamp(min=1e-12)
    scale = variances.mean() * (shape - 1)
    mean, variance = means, variances
    for _ in range(_ROUNDS):
        last = variance
        mean = (prior_weight * means + variance * prior_mean) / (prior_weight + variance)
        squares = (patients - 1) * variances + patients * (means - mean) ** 2
        variance = (squares / 2 + scale) / (patients / 2 + shape - 1)
        if variance.allclose(last, rtol=1e-7):
            break
    return mean.float(), variance.float()
