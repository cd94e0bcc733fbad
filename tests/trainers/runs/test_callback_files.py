"""Where callbacks' files go, by where the run was launched."""

from pathlib import Path

import pytest

from tests.helpers import wait_until, write
from trainers.config import Config
from trainers.runs import callback_files
from trainers.runs.callback_files import delivering, working_folder
from trainers.runs.records import Claim, Origin, Process
from trainers.runs.run import Run
from trainers.storage import Location


@pytest.fixture
def stored(tmp_path):
    return Run(Location.of(tmp_path / "run")).callback_files


def claim_from(folder, is_this_machine=True):
    folder.mkdir(parents=True, exist_ok=True)
    driver = Process.this()
    if not is_this_machine:
        driver = driver.model_copy(update={"namespace": "elsewhere"})
    origin = Origin(command="sketchray train", folder=str(folder), versions={})
    return Claim(config=Config(), origin=origin, driver=driver)


def names(stored):
    return [file.location.uri.removeprefix(f"{stored}/") for file in stored.files()]


def test_on_the_users_machine_they_are_written_in_place(tmp_path, stored):
    with working_folder(claim_from(tmp_path / "mine"), stored):
        write(Path("best.h5"), "weights")
    assert (tmp_path / "mine/best.h5").read_text() == "weights" and not stored.exists()


def test_from_a_job_they_outlive_each_attempt_and_reach_the_user(tmp_path, stored, monkeypatch):
    claim = claim_from(tmp_path / "runtime_resources/working_dir_files/_ray_pkg_1")
    (stored / "best.h5").write(b"of an earlier call")
    mine = write(tmp_path / "mine/best.h5", "newer").parent
    monkeypatch.chdir(mine)
    with delivering(Run(stored.parent)):
        with pytest.raises(ConnectionError), working_folder(claim, stored):
            write(Path("logs/epochs.csv"), "1\n")
            write(Path("epoch-1.h5"), "old")
            raise ConnectionError
        with working_folder(claim, stored):
            with Path("logs/epochs.csv").open("a") as log:
                log.write("2\n")
            Path("epoch-1.h5").unlink()
            write(Path("épocas 2.h5"), "new")

    found = {str(file.relative_to(mine)): file.read_text() for file in mine.rglob("*.*")}
    assert found == {"best.h5": "newer", "logs/epochs.csv": "1\n2\n", "épocas 2.h5": "new"}


def test_on_another_machine_inputs_are_read_and_only_new_files_are_stored(
    tmp_path, stored, monkeypatch
):
    monkeypatch.setattr(callback_files, "MIRROR_SECONDS", 0.05)
    write(tmp_path / "same path/data/labels.txt", "cat")
    write(tmp_path / "same path/notes.txt", "private")
    with working_folder(claim_from(tmp_path / "same path", is_this_machine=False), stored):
        write(Path("best.h5"), Path("data/labels.txt").read_text())
        wait_until((stored / "best.h5").is_file)  # before the end, since the node may die
    assert names(stored) == ["best.h5"]
    assert not (tmp_path / "same path/best.h5").exists()
    assert (tmp_path / "same path/data/labels.txt").exists()
