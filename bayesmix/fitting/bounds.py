"""The checks that stand between Python and the kernels, which check nothing themselves."""

import numpy as np

from bayesmix.fitting.model import Model
from bayesmix.runtime.arrays import Floats, Ints


def check_arrays(
    model: Model, values: Floats, parameters: Floats | None = None, statistics: Floats | None = None
) -> None:
    """Refuse rows, parameters or statistics that do not have the model's layout."""
    if values.shape[1:] != (model.n_features,):
        raise ValueError(
            f"The rows have shape {values.shape}, but the model has {model.n_features} features. "
            "Give it the columns that it was fitted to."
        )
    if parameters is None:
        return
    leading = parameters.shape[:-2]
    for name, array, like in (
        ("parameters", parameters, model.new_parameters(0)),
        ("statistics", statistics, model.new_statistics(0)),
    ):
        if array is not None and (array.shape != leading + like.shape[1:] or not array.shape[-3]):
            raise ValueError(
                f"The {name} have shape {array.shape}, where the model needs {leading + like.shape[1:]} "
                "and at least one component. Fit it again."
            )


def check_labels(labels: Ints, n_rows: int, n_components: int) -> None:
    """Refuse labels that are not one for each row, from 0 to `n_components` - 1."""
    # Seen as unsigned, a negative label is a very large one.
    if (
        labels.shape != (n_rows,)
        or labels.dtype != np.int64
        or (labels.view(np.uint64) >= n_components).any()
    ):
        raise ValueError(f"Give each of the {n_rows:,} rows a whole number from 0 to {n_components - 1}.")
