import math

import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, get_sigma_gaussian
from dp_accounting.pld import PLDAccountant
from scipy.stats import norm

from gnnmed.plan import Plan
from gnnmed.privacy import accounting
from gnnmed.splits import PARTS


@pytest.mark.parametrize("epsilon", [0.01, 0.5, 3, 8, 100])
@pytest.mark.parametrize("delta", [1e-3, 1e-5, 1e-12])
def test_budget_is_the_analytic_gaussian_mechanism(epsilon, delta):
    cost = accounting.budget(epsilon, delta)
    mu = math.sqrt(cost)
    formula = norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon) * norm.cdf(-mu / 2 - epsilon / mu)
    assert delta * 0.9999 < formula <= delta
    assert 1 / mu == pytest.approx(get_sigma_gaussian(epsilon, delta), rel=1e-6)
    assert epsilon * (1 - 1e-6) < accounting.epsilon(cost, delta) <= epsilon


def test_unequal_costs_compose_as_dp_accounting_finds():
    costs = [0.005, 0.06, *[0.045] * 10]
    reference = PLDAccountant(value_discretization_interval=1e-3)
    for cost in costs:
        reference.compose(GaussianDpEvent(cost**-0.5))
    assert accounting.epsilon(sum(costs), 1e-5) == pytest.approx(reference.get_epsilon(1e-5), 1e-3)


def test_a_sampled_plan_spends_its_epsilon_and_no_more(files_of):
    plan = Plan(files_of("connectome").study("training.sampling=0.1", "training.steps=50"))
    reference = PLDAccountant(value_discretization_interval=1e-3)
    for allowance in plan.values():
        if allowance.claim.sampling:
            step = GaussianDpEvent((allowance.budget / 50) ** -0.5)
            reference.compose(PoissonSampledDpEvent(0.1, step), 50)
        elif "train" in allowance.claim.parts:
            reference.compose(GaussianDpEvent(allowance.budget**-0.5))
    stated = plan.epsilon({name: allowance.budget for name, allowance in plan.items()})["train"]
    assert 2.9 < reference.get_epsilon(1e-5) <= stated <= 3


def test_every_part_may_spend_the_whole_epsilon(files_of):
    plan = Plan(files_of("connectome").study())
    spent = plan.epsilon({name: allowance.budget for name, allowance in plan.items()})
    assert all(2.999 < spent[part] <= 3 for part in PARTS)
    assert plan.epsilon({}) == dict.fromkeys(PARTS, 0)
