import pytest

from gnnmed.tasks.base import tasks

ERRORS, SCORES = {"mae", "nrmse"}, {"auc", "c_index", "correlation", "dice"}


@pytest.mark.parametrize("task", tasks.kinds().values(), ids=tasks.kinds())
def test_tuning_lowers_an_error_and_raises_a_score(task):
    assert task.headline in (ERRORS if task.lower_is_better else SCORES)
