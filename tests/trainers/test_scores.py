import numpy as np
import pytest

from trainers import scores


def test_metrics_and_confusions():
    chances = np.array([[0.4, 0.3, 0.2, 0.1]] * 5)
    report = scores.report(
        scores.judge(np.log(chances) + 7, np.array([0, 1, 1, 2, 3])), list("abcd")
    )
    assert report["metrics"] == pytest.approx(
        {
            "loss": -np.log([0.4, 0.3, 0.3, 0.2, 0.1]).mean(),
            "top1": 1 / 5,
            "top3": 4 / 5,
            "map3": (1 + 1 / 2 + 1 / 2 + 1 / 3) / 5,
        }
    )
    assert report["per_class"]["b"]["drawings"] == 2 and report["per_class"]["b"]["map3"] == 0.5
    assert report["confusions"][0] == {"label": "b", "guess": "a", "count": 2}


def test_a_model_that_scores_all_alike_is_not_always_right():
    assert scores.metrics(scores.judge(np.zeros((10, 10)), np.arange(10)))["top1"] == 0.1


def test_two_classes_and_no_mistake():
    report = scores.report(scores.judge(np.eye(2), np.arange(2)), ["a", "b"])
    assert report["metrics"]["map3"] == 1 and report["confusions"] == []
