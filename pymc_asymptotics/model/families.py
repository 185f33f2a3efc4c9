"""The PyMC distributions and transforms that are recognised by name.

Families are spelt as `Snapshot.family` gives them. A test checks that each name exists, since a
rename in PyMC would otherwise match nothing and raise no error.
"""

from typing import Any

# Families whose last two arguments are a location and a scale.
LOCATION_SCALE = {"Normal", "StudentT", "Logistic", "Laplace", "Cauchy", "MvNormal", "MvStudentT"}
NORMAL = {"Normal", "LogNormal", "MvNormal"}
CORRELATED = {"ZeroSumNormal", "RandomWalk", "AutoRegressive", "ICAR", "CAR"}
# The position of the argument in which a density is log-concave, and the links that keep it so.
LOG_CONCAVE: dict[str, tuple[Any, ...]] = {
    **dict.fromkeys(("Normal", "LogNormal", "MvNormal", "Logistic", "Gumbel"), (-2, "affine")),
    **dict.fromkeys(("Bernoulli", "Binomial", "Geometric", "NegBinomial"), (-1, "affine", "cdf")),
    **dict.fromkeys(("Poisson", "Gamma", "Exponential", "WeibullBeta"), (-1, "affine", "exp")),
    **dict.fromkeys(("Categorical", "Multinomial"), (-1, "affine", "cdf")),
}
# Not log-concave, but with one maximum in a single predictor whatever the data.
UNIMODAL = {"Beta", "BetaBinomial", "Wald", "Kumaraswamy"}
CONCAVE_PRIORS = {"Normal", "MvNormal", "Logistic", "Laplace", "Flat", *CORRELATED}
HEAVY_TAILED = {"StudentT", "Cauchy", "MvStudentT", "SkewStudentT"}
KINKED = {"Laplace", "AsymmetricLaplace", "Triangular"}
IMPROPER = {"Flat", "HalfFlat"}
UNORDERED = {"Bernoulli", "Categorical"}
LKJ = {"LKJCholeskyCov", "LKJCorr"}
COVARIANCES = {*LKJ, "Wishart"}
MIXTURES = {"Mixture"}
HURDLE, CATEGORICAL = "Hurdle", "Categorical"
TRUNCATED = {"Truncated", "TruncatedNormal"}  # the last two arguments are the limits
CENSORED = {"Censored", "DimCensored"}  # likewise
AUTOREGRESSIVE, MULTINOMIAL, MV_NORMAL = "AutoRegressive", "Multinomial", "MvNormal"
PARTIAL = "PartialObserved"  # its arguments are the whole variable, and a mask of what is missing
# The edges of a support, each with the position of the shape that decides the density there.
EDGES = {name: {0: -2, 1: -1} for name in ("Beta", "Kumaraswamy")}
EDGES |= {name: {0: -2} for name in ("Gamma", "WeibullBeta")}
# Positions among the arguments: of a count's greatest value, and of a series' `init_dist`.
UPPER = {"Binomial": -2, "BetaBinomial": -3, "HyperGeometric": -1}
INITIAL = {AUTOREGRESSIVE: 2, "EulerMaruyama": 0}

# Transforms, by their `name`.
ORDERED, SIMPLEX, INTERVAL, SOFTPLUS = "ordered", "simplex", "interval", "log_exp_m1"
ZERO_SUM = "zerosum"
CHOLESKY_PACKED, CHOLESKY_CORR = "cholesky-cov-packed", "cholesky_corr"
POSITIVE = {"log", "logodds", SOFTPLUS}
