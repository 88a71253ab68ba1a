"""The PyMC pieces of a table with columns of several kinds."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.model.transform.optimization import freeze_dims_and_data

from bayesmix.distributions.mixed.names import prefixed
from bayesmix.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesmix.distributions.mixed.distribution import MixedDistribution


def declare_components(
    mixed: "MixedDistribution", model: Any, prior: Any, start: Floats, counts: Floats
) -> dict[str, Any]:
    """Let each part declare its variables in a model of its own, and take them over under full names."""
    whole, found = pm.modelcontext(None), []
    features = mixed.split_names(list(whole.coords["feature"]))
    for (part, columns), own, array in zip(
        mixed.each(), mixed.models(model), mixed.arrays(model, start), strict=True
    ):
        coords = part.coords(part.families()[-1], [features[j] for j in columns])
        with pm.Model(coords=coords | {"component": whole.coords["component"]}, model=None) as alone:
            part.declare_components(own, mixed.prior_of(part, prior), array, counts)
        alone = freeze_dims_and_data(alone)
        whole.add_coords({prefixed(part, axis): labels for axis, labels in alone.coords.items()})
        variables = {name: alone[name] for name in part.unpack(own, array)}
        for variable in [*alone.free_RVs, *alone.deterministics]:
            name = variable.name
            dims = tuple(prefixed(part, axis) for axis in alone.named_vars_to_dims[name])
            if variable in alone.free_RVs:
                transform = alone.rvs_to_transforms[variable]
                whole.register_rv(variable, prefixed(part, name), dims=dims, default_transform=transform)
            elif name != "means":
                pm.Deterministic(prefixed(part, name), variable, dims=dims)
        found.append(variables)
    components = mixed.whole(found, pt.concatenate)
    means = [name for name in components if name.startswith("means")]
    return components | {
        name: pm.Deterministic(name, components[name], dims=("component", "feature")) for name in means
    }


def free_graph(mixed: "MixedDistribution", model: Any, components: dict[str, Any]) -> Any:
    """The pair's one line, with zeros for the parts' lines that follow from their free ones."""
    pieces = []
    for part, own, variables in zip(mixed.parts, mixed.models(model), mixed.split(components), strict=True):
        free, (lines, width) = part.free_graph(own, variables), own.new_parameters(0).shape[1:]
        whole = pt.zeros((free.shape[0], lines, width))[:, np.array(own.free_lines)].set(free)
        pieces.append(whole.reshape((free.shape[0], 1, lines * width)))
    return pt.concatenate(pieces, axis=2)
