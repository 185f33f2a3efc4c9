"""Objectives whose maxima, moments and integrals are known."""

import numpy as np
from scipy import special

from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.objective import Objective, Space, defined
from pymc_asymptotics.numerics.sampling.proposal import Normal


class Formula(Objective):
    """Derivatives are by complex steps, which share nothing with the package's differences."""

    cost, exact = Cost(1e-7, 1e-5, 1e-5), True

    def __init__(self, function, size):
        self.function, self.size = function, size

    def values(self, x):
        return defined(self.function(x))

    def gradients(self, x):
        slopes = self.function(x[..., None, :] + 1e-30j * np.eye(self.size)).imag * 1e30
        return self.values(x), slopes

    def hessian(self, x, near=None):
        ahead, behind = self.gradients(x + np.multiply.outer([1e-5, -1e-5], np.eye(self.size)))[1]
        return (ahead - behind + (ahead - behind).T) / 4e-5


class LogGamma(Formula):
    """The logarithms of independent Gamma(shape, 1) variables, unnormalised."""

    def __init__(self, *shapes):
        a = np.array(shapes, float)
        super().__init__(lambda x: (a * x - np.exp(x)).sum(-1), len(a))
        self.mode, self.mean = np.log(a), special.digamma(a)
        self.sd, self.log_mass = np.sqrt(special.polygamma(1, a)), special.gammaln(a).sum()
        self.normal = Normal.at_mode(self.mode, np.diag(a**-0.5), self.values(self.mode))


def plain_space(size):
    return Space(np.zeros(size, bool), np.zeros(size), np.zeros(size, bool))
