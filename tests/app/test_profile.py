import pytest

from app.runs.bottleneck import bottleneck_of
from tests.helpers import ROOT, Command
from trainers.runs.profile import saved_profiles
from trainers.runs.records import WorkerSpeed

MODELS = ROOT / "tests/trainers/training/user_models.py"


def workers(*splits):
    phases = ("input", "compute", "sync")
    return [
        WorkerSpeed(
            rank=0,
            samples_per_s=1,
            input_wait=s[0] / sum(s),
            seconds=dict(zip(phases, s, strict=True)),
        )
        for s in splits
    ]


@pytest.mark.parametrize(
    ("splits", "efficiency", "cause"),
    [
        ([(1, 97, 2)], None, "compute"),
        ([(1, 60, 39)], None, "compute"),  # A lone worker has no one to wait for.
        ([(30, 69, 1)], None, "input"),
        ([(1, 50, 49), (48, 50, 2)], None, "input"),  # The first only waits for the second.
        ([(1, 59, 40), (1, 60, 39)], None, "synchronisation"),
        ([(1, 89, 10), (1, 89, 10)], 0.9, "compute"),
        ([(1, 89, 10), (1, 89, 10)], 0.5, "synchronisation"),
    ],
)
def test_what_limits_a_run(splits, efficiency, cause):
    assert bottleneck_of(workers(*splits), efficiency).cause == cause


@pytest.mark.slow
def test_a_tiny_batch_on_two_workers_is_limited_by_synchronisation(doodles, storage):
    flags = ("--batch-size", 2, "--batch-sizes", "2,256", "--seconds", 2, "--price", 1.8)
    found = Command("profile", doodles.location, "--worker-counts", "1,2", *flags).finish().json
    assert found["verdict"] == "synchronisation"
    assert [(s["workers"], s["batch_size"], s["estimated"]) for s in found["setups"]] == [
        *((count, size, False) for count in (1, 2) for size in (2, 256)),
        *((4, 512, True), (8, 1024, True)),
    ]
    for setup in found["setups"]:
        assert setup["epoch_seconds"] * setup["samples_per_s"] == pytest.approx(579)
        assert setup["epoch_dollars"] == pytest.approx(
            setup["epoch_seconds"] * setup["workers"] / 2000
        )
    assert found["fastest"]["flags"].endswith("--batch-size 256")
    assert [profile.model_dump() for profile in saved_profiles(storage)] == [found]
    assert len(storage.files()) == 1


@pytest.mark.slow
def test_a_slow_encoder_is_blamed(doodles, storage):
    """OpenCV draws this encoding slowly, and the model is next to nothing."""
    slow = (
        "--set",
        "encoding=kaggle",
        "--set",
        "encoding.size=8",
        "--set",
        f"model={MODELS}:dense",
    )
    flags = ("--worker-counts", 1, "--batch-sizes", 512, "--seconds", 2)
    assert Command("profile", doodles.location, *slow, *flags).finish().json["verdict"] == "input"
