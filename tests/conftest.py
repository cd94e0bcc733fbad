import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from app.doodles import write_doodles
from tests.helpers import prepare
from trainers.storage import Location

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("SKETCHRAY_TEST_EXAMPLES", 200)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def isolated(tmp_path_factory):
    """No test touches the user's runs, cluster or GPUs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SKETCHRAY_STORAGE", str(tmp_path_factory.mktemp("storage")))
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture
def storage(tmp_path, monkeypatch):
    monkeypatch.setenv("SKETCHRAY_STORAGE", str(tmp_path / "storage"))
    return Location.of(tmp_path / "storage")


@pytest.fixture(scope="session")
def real_data():
    if "SKETCHRAY_TEST_DATA" not in os.environ:
        pytest.skip("SKETCHRAY_TEST_DATA is not set")
    return Path(os.environ["SKETCHRAY_TEST_DATA"])


@pytest.fixture(scope="session")
def doodles_csv(tmp_path_factory):
    """640 generated drawings of 16 classes."""
    file = tmp_path_factory.mktemp("doodles") / "doodles.csv"
    write_doodles(Location.of(file), per_class=40, seed=1)
    return file


@pytest.fixture(scope="session")
def doodles(doodles_csv):
    """Those drawings prepared, with 61 of them for validation."""
    return prepare(
        doodles_csv, doodles_csv.parent / "dataset", validation_share=0.5, validation_cap=61
    )
