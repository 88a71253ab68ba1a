"""Point estimates beside posteriors: model by model, and row by row."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import LinearConstraint, minimize
from scipy.special import entr, softmax
from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.loo import error_of_sum
from bayesmix.bayes.optimum import better_optimum, paired
from bayesmix.bayes.posterior import Posterior
from bayesmix.bayes.report import membership_gaps
from bayesmix.clustering.agreement import translation
from bayesmix.clustering.estimator import Clustering
from bayesmix.distributions.base import Data
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.pipelines import prepared_rows, split_pipeline


def compare(models: Mapping[str, Any], X: Any, *, sample_weight: Any = None) -> pd.DataFrame:
    """Tabulate the scores of several fits or posteriors of the same data, in the order given.

    Lower is better for `bic`, `icl` and `aic`. Higher is better for `log_likelihood` and `elpd`. A
    posterior's criteria are those of its fit. LOO judges how well the density predicts, not how
    well the clusters separate, so it favours more components than BIC does.

    Parameters
    ----------
    models : dict of names and fitted mixtures or posteriors
        The models, under the names that their rows will have.
    X : (n, d) array or frame
        The rows that they were fitted to.
    sample_weight : (n,), optional
        By default, the weights of the fits.

    Returns
    -------
    DataFrame
        A row for each model, with `n_components`, `log_likelihood`, `n_parameters`, `bic`, `icl`, `aic`,
        `entropy` (of the memberships, summed over the rows) and `bic_weight`. Posteriors also have
        `elpd`, `elpd_se`, `p_loo`, `elpd_diff` from the best with its standard error `diff_se`, and
        `stacking_weight`.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> fit = bm.GaussianMixture(2, family="VVI").fit(X)
    >>> bm.compare({"one": bm.GaussianMixture(1).fit(X), "two": fit}, X)["bic"].idxmin()
    'two'
    """
    if not isinstance(models, Mapping) or not models:
        raise TypeError("compare takes a dict of names and models, such as {'two': fit2, 'three': fit3}.")
    lines, first, seen = {}, None, None
    piped = any(_steps(model) for model in models.values())
    for name, model in models.items():
        steps, model = _steps(model), split_pipeline(model)[0]
        fit = model.fit if isinstance(model, Posterior) else model
        if not isinstance(fit, Mixture):
            raise TypeError(f"{name!r} is a {type(model).__name__}. Give fitted mixtures or posteriors.")
        table = fit._features(prepared_rows(steps, X))
        rows = fit.result_.specification.rows(table, checks.weights_for(fit, table, sample_weight))
        first = first or (name, sorted(fit.columns_), rows.weights)
        if sorted(fit.columns_) != first[1] or not np.array_equal(rows.weights, first[2]):
            raise ValueError(
                f"{name!r} and {first[0]!r} describe different columns or row weights. Fit both to one table."
            )
        if piped and not np.array_equal(table.values, (seen := seen or table).values, equal_nan=True):
            raise ValueError(
                f"{name!r} and {first[0]!r} transform X differently, so their likelihoods cannot be compared."
            )
        if isinstance(model, Posterior):
            own = model.required_data().rows
            if not (
                np.array_equal(own.values, rows.values, equal_nan=True)
                and np.array_equal(own.weights, rows.weights)
            ):
                raise ValueError(
                    f"The posterior {name!r} was sampled on other data than X, so its LOO does not apply."
                )
        scores = fit.result_.evaluate(table, rows.weights).criteria
        lines[name] = {
            "n_components": fit.n_components_,
            "log_likelihood": fit.n_parameters_ - scores.aic / 2,
            "n_parameters": fit.n_parameters_,
            **scores._asdict(),
            "entropy": rows.weights @ entr(model.predict_proba(table)).sum(axis=1),
        }
    frame = pd.DataFrame.from_dict(lines, orient="index").rename_axis("model")
    # A fit and its posterior are one model, and must not take two shares of the weight.
    _, distinct, same = np.unique(frame["bic"], return_index=True, return_inverse=True)
    frame["bic_weight"] = softmax(-frame["bic"].to_numpy()[distinct] / 2)[same]
    posteriors = {name: model for name, model in models.items() if isinstance(model, Posterior)}
    columns = ["elpd", "elpd_se", "p_loo", "elpd_diff", "diff_se", "stacking_weight"]
    assert first is not None
    return frame.join(
        pd.DataFrame(_loo_lines(list(posteriors.values()), first[2]), list(posteriors), columns, dtype=float)
    )


def _steps(model: Any) -> tuple[Any, ...]:
    return model.draws.steps if isinstance(model, Posterior) else split_pipeline(model)[1]


def _loo_lines(posteriors: list[Posterior], weights: Any) -> list[list[float]]:
    if not posteriors:
        return []
    results, counted = [posterior.loo() for posterior in posteriors], weights > 0
    pointwise = np.array([posterior.pointwise_elpd[counted] for posterior in posteriors])
    weights = weights[counted]
    gaps = pointwise - pointwise[(pointwise @ weights).argmax()]
    errors = error_of_sum(gaps, weights)
    shares = _stacking(np.exp(pointwise - pointwise.max(axis=0)), weights)
    parts = zip(results, gaps @ weights, errors, shares, strict=True)
    return [[result.elpd, result.se, result.p, *rest] for result, *rest in parts]


def _stacking(densities: Any, weights: Any) -> Any:
    """The mixture of the models' LOO densities that predicts best (Yao et al. 2018).

    ArviZ's takes no row weights, and underflows on the small densities of wide data.
    """
    count, shares = len(densities), weights / weights.sum()

    def loss(mix: Any) -> tuple[float, Any]:
        mixed = np.maximum(mix @ densities, 1e-300)
        return -shares @ np.log(mixed), -densities @ (shares / mixed)

    whole = LinearConstraint(np.ones(count), 1, 1)
    return minimize(
        loss, np.full(count, 1 / count), jac=True, bounds=[(0, 1)] * count, constraints=whole, tol=1e-12
    ).x


def _places(fit: Any, other: Any) -> list[int]:
    """Where a fit's features are among another's: by name if both have names, otherwise by position."""
    check_is_fitted(fit)
    if fit.training_.columns is not None and other.training_.columns is not None:
        wanted, held = fit.columns_, other.columns_
    elif fit.n_features_in_ == other.n_features_in_:
        wanted, held = fit.training_.used, other.training_.used
    else:
        raise ValueError(
            f"The fit has {fit.n_features_in_} columns and the posterior {other.n_features_in_}, "
            "without names to match them by. Sample the posterior of this fit."
        )
    places = {key: place for place, key in enumerate(held)}
    if absent := [key for key in wanted if key not in places]:
        raise ValueError(
            f"The posterior's data lack the fit's columns {absent[:10]}. Pass an X that has them."
        )
    return [places[key] for key in wanted]


def _against_clustering(fit: Any, clustering: Clustering, X: Any, prob: float) -> pd.DataFrame:
    """Each component stands for the cluster that matches it, or for all those that it covers."""
    table, theirs = clustering._features(X), fit.predict_proba(X)
    ours, place, labels = clustering.predict_proba(table), theirs.argmax(axis=1), fit.predict(X)
    links = translation(theirs.T @ ours) > 0
    links[fit.n_components_ :] = False  # The noise is no cluster.
    chosen, cluster = links[place], ours.argmax(axis=1)
    certainty = (ours * chosen).sum(axis=1)
    lower, upper = clustering._findings.ensembles[0].quantiles(table.values, chosen, checks.tails(prob))
    columns = {
        "em_cluster": np.where(labels < 0, -1, np.where(chosen, ours, -1).argmax(axis=1)),
        "em_certainty": theirs.max(axis=1),
        "posterior_cluster": cluster,
        "posterior_certainty": certainty,
        "lower": lower,
        "upper": upper,
        "overstatement": theirs.max(axis=1) - certainty,
        "disagree": ~chosen[np.arange(len(cluster)), cluster],
    }
    return pd.DataFrame(columns, table.index)


def compare_membership(fit: Any, posterior: Any, X: Any = None, *, prob: float = 0.9) -> pd.DataFrame:
    """Set EM's certainty of each row's cluster beside the posterior's certainty of that same cluster.

    Parameters
    ----------
    fit : a fitted mixture
        Its columns are matched with the posterior's by name, or by position if either has no names.
    posterior : Posterior or Clustering
        A `Clustering` needs `X`. Its intervals are over its trials, and it may have another number of
        clusters than `fit`: a component then stands for the clusters that it covers.
    X : (n, d) array or frame, optional
        By default, the rows that the posterior was sampled on.
    prob : float
        The probability of the credible intervals.

    Returns
    -------
    DataFrame
        In the order of the rows, with `em_cluster`, `em_certainty`, `posterior_cluster`,
        `posterior_certainty`, its credible interval from `lower` to `upper`, `disagree`, and
        `overstatement` and `missed_optimum`, which add up to EM's certainty less the posterior's.
        The second is 0 unless EM, started from the posterior's labels, climbs to a better optimum than the
        fit's: it is then the part that the better fit would remove. Clusters are numbered as in the
        posterior. ``posterior.summary()`` lists the most overstated rows first.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> fit = bm.GaussianMixture(2, family="VVI").fit(X)
    >>> int(bm.compare_membership(fit, bm.sample_posterior(fit, X))["disagree"].sum())
    0
    """
    steps = _steps(fit) or _steps(posterior)
    (fit, _), (posterior, _) = split_pipeline(fit), split_pipeline(posterior)
    prepared = prepared_rows(steps, X)
    if isinstance(fit, Clustering) and not isinstance(posterior, Posterior):
        fit, posterior = posterior, fit
    if isinstance(posterior, Clustering):
        return _against_clustering(fit, posterior, prepared, prob)
    if not isinstance(posterior, Posterior):
        raise TypeError(
            "compare_membership takes (fit, posterior, X), with the result of sample_posterior second, "
            "or a Clustering."
        )
    table = posterior.features(X if posterior.draws.steps else prepared)
    membership = fit.predict_proba(table.select(_places(fit, posterior.fit)) if X is None else prepared)
    k, noise = posterior.n_components_, getattr(fit, "noise_box_", None) is not None
    if noise != (len(posterior.weights_) > k):
        raise ValueError("Only one of the fit and the posterior has noise. Sample the posterior of this fit.")
    if membership.shape[1] - noise != k:
        raise ValueError(
            f"The fit has {membership.shape[1] - noise} components and the posterior {k}. "
            "Sample the posterior of this fit."
        )
    order, optimum = paired(posterior.fit.predict_proba(table), membership, k), None
    if posterior.data is None:
        with suppress(ValueError):  # Only its own rows can show that EM missed an optimum.
            posterior = posterior.with_data(table)
    if posterior.data is not None and isinstance(fit, Mixture):
        with suppress(ValueError):  # The fit may have columns that the posterior lacks.
            own = posterior.data.table.select(places := _places(fit, posterior.fit))
            data = Data(own, fit.result_.specification.rows(own, posterior.data.rows.weights))
            optimum = better_optimum(fit.result_, data, posterior.membership)
    better = optimum and optimum.result.classify(table.select(places), "membership").membership
    return membership_gaps(posterior, membership[:, order], table, prob, better)
