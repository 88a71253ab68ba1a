"""Make the saved files of the current format, from simulated data: ``python -m tests.io.make_saved``.

Files that exist are kept. They stand for those that users hold, so every later release must read them.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import bayesmix as bm
from bayesmix.distributions.beta.prior import BetaPrior
from bayesmix.io.saving.files import FORMAT
from tests.support import blobs

FOLDER = Path(__file__).parent / "saved"


def _frame(values, missing=0.0):
    values = np.where(np.random.default_rng(0).random(values.shape) < missing, np.nan, values)
    return pd.DataFrame(values).rename(columns="é{}".format, index="patient {}".format)


def measurements(missing=0.0, outliers=0):
    scattered = np.random.default_rng(1).uniform(-15, 20, (outliers, 3))
    return _frame(np.vstack([blobs((30, 20), gap=5)[0], scattered]), missing)


def proportions(d=5):
    alpha, beta = np.resize([0.3, 8, 20, 2], (3, d)), np.resize([6, 0.4, 3, 15], (3, d))
    return _frame(bm.BetaMixture.from_parameters([0.5, 0.3, 0.2], alpha, beta).sample(50)[0], 0.05)


def _fitted(estimator, X, sample_weight=None):
    return estimator.fit(X, sample_weight=sample_weight), X


def _sampled(estimator, X):
    return bm.sample_posterior(estimator.fit(X), X, draws=25, chains=2, thin=1, tune=20), X


CASES = {
    "gaussian": lambda: _fitted(bm.GaussianMixture(range(1, 4), family=["EEE", "VVV"]), measurements()),
    "gaussian_diagonal_map": lambda: _fitted(
        bm.GaussianMixture(2, family="VEI", prior=bm.Prior(dof=6)),
        measurements().assign(constant=1.0),
        np.resize([1, 2, 3], 50),
    ),
    "gaussian_noise_missing": lambda: _fitted(
        bm.GaussianMixture(2, family="VVV", noise=True), measurements(0.1, 8)
    ),
    "beta": lambda: _fitted(bm.BetaMixture(3, prior=BetaPrior(concentration=2)), proportions()),
    "rpmm_beta": lambda: _fitted(bm.RPMM(), proportions()),
    "rpmm_gaussian": lambda: _fitted(bm.RPMM("gaussian"), measurements(0.1).assign(constant=1.0)),
    "kmeans": lambda: _fitted(bm.KMeans(3), measurements()),
    "hierarchy": lambda: _fitted(bm.ModelHierarchy("EEE"), measurements()),
    "posterior_gaussian": lambda: _sampled(bm.GaussianMixture(2, family="VEV"), measurements()),
    "posterior_beta": lambda: _sampled(bm.BetaMixture(3), proportions()),
    "posterior_noise_missing": lambda: _sampled(
        bm.GaussianMixture(2, family="VVI", noise=True), measurements(0.1, 8)
    ),
}


def survey():
    random, groups = np.random.default_rng(2), np.repeat([0, 1], [30, 20])
    answer = np.where(random.random(50) < 0.1 + 0.8 * groups, "yes", "no")
    return measurements().assign(answer=answer, visits=random.poisson(1 + 8 * groups))


# Kinds whose round trips are tested beside their other behaviour.
FURTHER = {
    "clustering": lambda: _fitted(bm.Clustering(), measurements()),
    "clustering_mixed": lambda: _fitted(bm.Clustering(), survey()),
    "mixed": lambda: _fitted(bm.Mixture(2), survey()),
    "student": lambda: _fitted(bm.Mixture(2, distribution="student", family="VVV"), measurements()),
    "factor": lambda: _fitted(bm.Mixture(2, distribution="factor", family="EE1"), measurements()),
    "power": lambda: _fitted(bm.GaussianMixture(2, transform="power"), np.exp(measurements() / 4)),
}


def made(name):
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return (CASES | FURTHER)[name]()


def answers(model, X):
    """What the model says of these rows, by method."""
    if isinstance(model, bm.ModelHierarchy):
        return {"cut": model.cut(4)}
    methods = "predict", "predict_proba", "score_samples", "transform"
    return {name: getattr(model, name)(X) for name in methods if hasattr(model, name)}


if __name__ == "__main__":
    import sys

    FOLDER.mkdir(exist_ok=True)
    for name in sys.argv[1:] or CASES | FURTHER:
        if not (path := FOLDER / f"{name}-{FORMAT}.nc").exists():
            model, X = made(name)
            bm.save(model, path)
            rows = X.iloc[::9]
            expected = {method: found.tolist() for method, found in answers(model, rows).items()}
            path.with_suffix(".json").write_text(
                json.dumps({"X": rows.to_dict("list"), "answers": expected}) + "\n"
            )
