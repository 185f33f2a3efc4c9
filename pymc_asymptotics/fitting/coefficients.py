"""The coefficients of a linear predictor, on the scale on which it is linear; and the scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.model import families
from pymc_asymptotics.model.coefficients import coefficients_of
from pymc_asymptotics.model.concavity import search_kinds
from pymc_asymptotics.model.snapshot import family_of
from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.optimize.starts import SCALE


@dataclass(frozen=True)
class Coefficients:
    """Those that a prior bounds are on the natural scale, and the others as they are."""

    problem: Problem
    names: tuple[str, ...]

    @classmethod
    def of(cls, problem: Problem, names: Sequence[str] | None = None) -> Coefficients:
        density = problem.density
        if names is None:
            latent = [*density.latents, *density.omitted]
            names = problem.kept(
                "coefficients", (), lambda: coefficients_of(density.structure, latent)
            )
        return cls(problem, tuple(name for name in density.parameters if name in names))

    @cached_property
    def coordinates(self) -> np.ndarray:
        flags = np.zeros(self.problem.density.size, bool)
        for name in self.names:
            flags[self.problem.density.parameters[name].span] = True
        return flags

    @cached_property
    def bounded(self) -> list[str]:
        density = self.problem.density
        return [*density.owners(self.coordinates & density.logarithmic)]

    def chart(self, x: np.ndarray) -> np.ndarray:
        """All the coordinates, with the coefficients on their own scale."""
        density, naturals = self.problem.density, self.problem.naturals
        values = density.unmixed(x)
        for name in self.bounded:
            values[..., density.parameters[name].span] = naturals.flat(x)[..., naturals.spans[name]]
        return values

    def at(self, x: np.ndarray) -> np.ndarray:
        return self.chart(x)[..., self.coordinates]

    def slopes(self, x: np.ndarray, ways: np.ndarray) -> np.ndarray:
        """`(way, coefficient)`, for ways that are about a standard error long."""
        return along(self.at, x, ways, 1e-4 if self.bounded else 1.0)

    def among_latents(self, restricted: Problem) -> np.ndarray:
        """Their positions in a problem that integrates them out."""
        return np.concatenate([np.r_[restricted.density.latents[n].span] for n in self.names])


def scales_of(problem: Problem) -> set[str]:
    """The bounded parameters that set a spread or a shape, and no mean."""
    snapshot, structure = problem.snapshot, problem.density.structure
    kinds, means = search_kinds(structure, [*problem.density.latents], False), set[str]()
    for name in problem.density.data_names:
        arguments = structure.arguments[name]
        rv = snapshot.unmasked(name) if name in snapshot.observed else None
        rv = rv.owner.inputs[0] if rv is not None and family_of(rv) in families.CENSORED else rv
        located = rv is not None and family_of(rv) in families.LOCATION_SCALE | families.NORMAL
        means |= structure.sources(arguments[-2:-1] if located else arguments)
    bounded = set(problem.density.owners(problem.space.logarithmic))
    bounded -= {
        n for n in bounded if getattr(snapshot.transforms[n], "name", "") == families.ORDERED
    }
    spreads = {name for name in bounded if kinds[name] == SCALE or name not in means}
    return spreads - set(Coefficients.of(problem).names)
