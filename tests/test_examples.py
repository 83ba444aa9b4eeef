import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.real_data import regrets
from examples import warm_start


@pytest.mark.parametrize(
    ("name", "file", "runs"),
    [("mushroom", "mushroom/agaricus-lepiota.data", 40), ("statlog", "statlog_shuttle/shuttle.trn", 200)],
)
@pytest.mark.optimised
def test_regret_on_real_data_agrees_with_numpy(shared_data, name, file, runs):
    ours, theirs = regrets(name, shared_data / file, 200, runs)
    assert abs(stats.ttest_ind(ours, theirs).statistic) < 3


def test_a_warm_start_learns_the_log_and_loses_less(shared_data):
    path = shared_data / "obd" / "random_all.csv.gz"
    agent, result = warm_start.main(path, rounds=300, runs=100)
    log = pd.read_csv(path)
    expected = (1 + np.bincount(log["item_id"], log["click"])) / (200 + np.bincount(log["item_id"]))
    np.testing.assert_allclose(agent.summary()["value"], expected)
    warm = result.summary().loc["warm"]
    assert warm["difference"] < -3 * warm["difference_se"]
