"""Quick versions of examples/papers.py."""

import papers
import pytest

SIZES = (1000, 3000, 9000)


@pytest.mark.parametrize(
    "rates",
    [
        lambda: papers.fit_rates(SIZES),
        lambda: papers.ambient_rates((500, 1500, 4500)),
        lambda: papers.reach_rates((200, 600, 1800), 12),
    ],
    ids=["fit", "ambient", "reach"],
)
def test_slopes_are_at_least_as_steep_as_the_theory(rates):
    for rate in rates():
        assert rate.slope <= rate.theory + 0.15, rate


@pytest.mark.parametrize(("radius", "count", "published"), papers.TABLE)
def test_table_of_kim_tompkin_and_theobalt(radius, count, published):
    runs = 100 if count < 10**6 else 20
    assert 0.5 < papers.hessian_error(radius, count, runs) / published < 2
