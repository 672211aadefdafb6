"""The p-values against SciPy's."""

import numpy as np
import pytest
from scipy import stats

from woodlot.monitoring.two_sample import fisher_greater, g_test, mann_whitney_greater


def test_the_bound_on_fishers_test_holds_and_is_close_in_the_tail():
    rng = np.random.default_rng(0)
    n_rows, n_other = rng.integers(1, 400, (2, 500))
    hits, other_hits = rng.integers(0, n_rows + 1), rng.integers(0, n_other + 1)
    exact = stats.hypergeom.sf(hits - 1, n_rows + n_other, hits + other_hits, n_rows)
    bound = fisher_greater(hits, n_rows, other_hits, n_other)

    assert (bound >= exact * (1 - 1e-9)).all()
    assert bound[exact < 1e-3] == pytest.approx(exact[exact < 1e-3], rel=0.1, abs=0)


def test_the_rank_test_is_scipys_without_ties_and_more_cautious_with_them():
    options = {"alternative": "greater", "method": "asymptotic", "use_continuity": False}
    rng = np.random.default_rng(0)
    ranks = stats.rankdata(rng.normal(np.repeat([0.7, 0], [30, 50]))).astype(int)
    for bins, tolerance in ((ranks, 1e-9), (ranks // 20, 1)):
        samples = bins[:30], bins[30:]
        ours = mann_whitney_greater(*(np.bincount(each, minlength=81) for each in samples))
        theirs = stats.mannwhitneyu(*samples, **options).pvalue
        assert theirs * (1 - 1e-9) <= ours <= theirs * (1 + tolerance)


def test_the_g_test_is_scipys_with_a_margin():
    table = np.array([[30, 12, 9, 0], [20, 25, 30, 4]])
    g = stats.chi2_contingency(table, lambda_="log-likelihood").statistic

    assert g_test(*table, np.array(3)) == pytest.approx(stats.chi2.sf(g / 1.2, 3))
