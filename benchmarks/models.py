"""Models without latent variables, on seeded simulated data, from tiny to wide."""

import numpy as np
import pymc as pm
from scipy import special


def emax_curve():
    """A nonlinear dose-response curve: 4 parameters, 40 rows."""
    rng = np.random.default_rng(1)
    dose = np.repeat([0.0, 5, 15, 50, 150], 8)
    response = rng.normal(2 + 9 * dose / (20 + dose), 1.2)
    with pm.Model() as model:
        placebo, emax = pm.Normal("placebo", 0, 10), pm.Normal("emax", 0, 20)
        ed50 = pm.LogNormal("ed50", 3, 1.5)
        mean = placebo + emax * dose / (ed50 + dose)
        pm.Normal("response", mean, pm.HalfNormal("sigma", 5), observed=response)
    return model


def weibull_survival():
    """Right-censored survival times: 7 parameters, 1,500 rows."""
    rng = np.random.default_rng(2)
    x = rng.normal(size=(1500, 5))
    time = np.exp(1 + x @ rng.normal(0, 0.3, 5)) * rng.weibull(1.4, len(x))
    follow_up = 5.0
    with pm.Model() as model:
        log_scale = pm.Normal("intercept", 0, 3) + x @ pm.Normal("beta", 0, 1, shape=5)
        lifetime = pm.Weibull.dist(pm.Gamma("shape", 2, 1), pm.math.exp(log_scale))
        pm.Censored("time", lifetime, None, follow_up, observed=np.minimum(time, follow_up))
    return model


def ordinal_ratings():
    """Ratings on a five-point scale, with ordered cutpoints: 10 parameters, 2,000 rows."""
    rng = np.random.default_rng(3)
    x = rng.normal(size=(2000, 6))
    rating = np.digitize(rng.logistic(x @ rng.normal(0, 0.5, 6)), [-2, -0.5, 0.7, 2])
    with pm.Model() as model:
        cutpoints = pm.Normal(
            "cutpoints", [-3, -1, 1, 3], 3, transform=pm.distributions.transforms.ordered
        )
        eta = x @ pm.Normal("beta", 0, 2, shape=6)
        pm.OrderedLogistic("rating", eta, cutpoints, compute_p=False, observed=rating)
    return model


def zero_inflated_counts():
    """Counts with excess zeros, a regression for each part: 18 parameters, 10,000 rows."""
    rng = np.random.default_rng(4)
    x = _design(rng, rows=10_000, columns=9)
    present = rng.random(len(x)) < special.expit(0.8 + x @ rng.normal(0, 0.3, 9))
    count = present * rng.poisson(np.exp(1 + x @ rng.normal(0, 0.2, 9)))
    with pm.Model() as model:
        presence = pm.math.sigmoid(x @ pm.Normal("gamma", 0, 2, shape=9))
        rate = pm.math.exp(x @ pm.Normal("beta", 0, 2, shape=9))
        pm.ZeroInflatedPoisson("count", presence, rate, observed=count)
    return model


def claims_data():
    """Return the design matrix and the counts of `insurance_claims`."""
    rng = np.random.default_rng(5)
    x = _design(rng, rows=60_000, columns=80)
    return x, rng.poisson(np.exp(x @ rng.normal(0, 0.08, 80)))


def insurance_claims():
    """A Poisson regression: 80 parameters, 60,000 rows."""
    x, claims = claims_data()
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 1, shape=x.shape[1])
        pm.Poisson("claims", pm.math.exp(x @ beta), observed=claims)
    return model


def default_data():
    """Return the design matrix and the outcomes of `loan_defaults`."""
    rng = np.random.default_rng(6)
    x = _design(rng, rows=30_000, columns=250)
    return x, rng.binomial(1, special.expit(x @ rng.normal(0, 0.1, 250) - 1))


def loan_defaults():
    """A logistic regression: 250 parameters, 30,000 rows."""
    x, default = default_data()
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 2, shape=x.shape[1])
        pm.Bernoulli("default", logit_p=x @ beta, observed=default)
    return model


def _design(rng, rows, columns):
    return np.column_stack([np.ones(rows), rng.normal(size=(rows, columns - 1))])


MODELS = {
    build.__name__: build
    for build in (
        emax_curve,
        weibull_survival,
        ordinal_ratings,
        zero_inflated_counts,
        insurance_claims,
        loan_defaults,
    )
}
# The models that statsmodels fits too: its class, and the data.
REGRESSIONS = {
    "insurance_claims": ("Poisson", claims_data),
    "loan_defaults": ("Logit", default_data),
}
