import math

import pytest
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent, get_sigma_gaussian
from dp_accounting.pld import PLDAccountant
from scipy.stats import norm

from gnnmed.errors import InputError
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


@pytest.mark.parametrize(("epsilon", "rate"), [(0.01, 0.1), (3, 0.999)])
def test_the_accountants_margin_never_takes_a_plan_past_its_epsilon(files_of, epsilon, rate):
    keys = f"privacy.epsilon={epsilon}", f"training.sampling={rate}", "training.steps=50"
    plan = Plan(files_of("connectome").study(*keys))
    assert plan.epsilon({name: each.budget for name, each in plan.items()})["train"] <= epsilon
    assert plan.epsilon({"gradient": 0})["train"] == 0


def test_sampled_plans_stop_short_of_the_accountants_rounding_error(files_of):
    sums = accounting.most_sampled_sums(1e-10)
    everyone = accounting.Sampling(1, sums), accounting.budget(3, 1e-10) / sums
    assert accounting._prv_epsilon(0, 1e-10, (everyone,)) == pytest.approx(3.01, abs=1e-3)
    keys = "privacy.delta=1e-10", "training.sampling=0.1", f"training.steps={sums + 1}"
    with pytest.raises(InputError, match="may have 10,000 steps"):
        Plan(files_of("connectome").study(*keys))


def test_a_hopeless_plan_is_priced_without_overflow():
    assert 300 < accounting.epsilon(0, 1e-5, [(accounting.Sampling(0.9, 10), 200)]) < math.inf
