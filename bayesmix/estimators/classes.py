"""The classes of a fit with known labels, and its results by class."""

from dataclasses import dataclass
from itertools import count, islice
from typing import Any

import numpy as np

from bayesmix.fitting.rows import Classified
from bayesmix.runtime.arrays import Floats, Ints


@dataclass(frozen=True, eq=False)
class Classes:
    """The user's labels in sorted order, then those of any new classes, and each component's among them."""

    names: Any
    of_components: Ints  # They rise, and leave none out.
    n_known: int

    @staticmethod
    def of(known: Any, of_components: Any) -> "Classes":
        """New classes go on from the largest label if those are numbers, and are "new 1", ... otherwise."""
        n_new = max(of_components) + 1 - len(known)
        if known.dtype.kind in "iuf":
            new = np.arange(n_new) + int(max(known.max(), -1)) + 1
        else:
            unused = (name for number in count(1) if (name := f"new {number}") not in known.tolist())
            new = np.array(list(islice(unused, n_new)), object)
        return Classes(np.concatenate([known, new]) if n_new else known, np.array(of_components), len(known))

    def labels(self, places: Ints, noise: bool) -> Any:
        """The labels at these places among the names. The place after the last is the noise's, -1."""
        if not noise:
            return self.names[places]
        return np.append(
            self.names.astype(self.names.dtype if self.names.dtype.kind in "if" else object), -1
        )[places]

    def summed(self, by_component: Floats) -> Floats:
        """Sum the last axis over each class's components. Any noise stays last."""
        k = len(self.of_components)
        firsts = np.searchsorted(self.of_components, np.arange(len(self.names)))
        return np.add.reduceat(by_component, np.r_[firsts, k : by_component.shape[-1]], axis=-1)

    def classified(self, found: Classified) -> Classified:
        """Results by class, from memberships by component."""
        membership = self.summed(found.membership)
        labels = self.labels(membership.argmax(axis=1), membership.shape[1] > len(self.names))
        return Classified(labels, found.log_density, (1 - membership.max(axis=1)).clip(0), membership)

    def notes(self) -> tuple[str, ...]:
        if not (new := self.names[self.n_known :].tolist()):
            return ()
        kind = "a new class" if len(new) == 1 else "new classes"
        return (f"Rows that lie apart from the labelled ones form {kind}: {', '.join(map(repr, new))}.",)
