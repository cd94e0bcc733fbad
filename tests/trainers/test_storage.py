import errno
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.helpers import as_csv, call, contents, kaggle_rows, prepare
from trainers import storage
from trainers.config import Config
from trainers.errors import InputError, StorageError
from trainers.runs.records import RunRecord
from trainers.runs.run import Run
from trainers.storage import Location


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    if request.param == "disk":
        return Location.of(tmp_path)
    return request.getfixturevalue("bucket") / tmp_path.name


def test_write_list_and_delete(folder):
    (folder / "a/b.gz").write(b"one")
    (folder / "a/b.gz").append(b" two")
    assert (folder / "a/b.gz").read() == b"one two"
    assert folder.children() == [folder / "a"]
    assert [(file.location, file.size) for file in folder.files()] == [(folder / "a/b.gz", 7)]
    (folder / "a").delete()
    with pytest.raises(FileNotFoundError):
        (folder / "a/b.gz").read()


def test_create_never_replaces(folder):
    (folder / "claim").create(b"first")
    with pytest.raises(FileExistsError):
        (folder / "claim").create(b"second")
    assert (folder / "claim").read() == b"first"


def test_one_of_many_racers_creates_the_file(tmp_path):
    file = Location.of(tmp_path / "claim")
    with ThreadPoolExecutor(16) as pool:
        racers = [pool.submit(file.create, bytes([racer])) for racer in range(16)]
    winners = [racer for racer, future in enumerate(racers) if not future.exception()]
    assert list(file.read()) == winners


def test_sources_and_datasets_in_a_bucket(bucket, tmp_path, monkeypatch):
    rows = kaggle_rows(40)
    (bucket / "in/a b.csv").write(as_csv(rows).encode())
    assert call("inspect", bucket / "in/*.csv").json["drawings"] == 40
    monkeypatch.setenv("SKETCHRAY_CACHE", str(tmp_path))
    data = prepare(bucket / "in", bucket / "dataset")
    keys = [key for split in ("train", "validation") for key, *_ in contents(data, split)]
    assert sorted(keys) == [row["key_id"] for row in rows]


@pytest.mark.parametrize("failures", [2, 99])
def test_a_full_disk_is_retried_and_spares_the_old_file(tmp_path, monkeypatch, failures):
    file, left = Location.of(tmp_path / "file"), iter(range(failures))
    file.write(b"old")

    def fsync(_):
        if next(left, None) is not None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(storage, "TRIES", 4)
    monkeypatch.setattr(storage, "FIRST_PAUSE", 0)
    if failures == 2:
        file.write(b"new")
    else:
        with pytest.raises(StorageError, match=r"4 times.*No space left"):
            file.write(b"new")
    assert file.read() == (b"new" if failures == 2 else b"old")
    assert len(list(tmp_path.iterdir())) == 1


def test_a_file_in_the_way_of_a_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Can't make the folder"):
        Location.of(tmp_path / "file/below").create(b"")


def test_of_two_clients_that_race_for_a_run_name_exactly_one_wins(folder):
    def claim(name, client):
        record = RunRecord(config=Config(), dataset=client, dataset_id="", classes=[])
        together.wait()
        Run.named(folder, name).create(record)

    together = threading.Barrier(2)
    with ThreadPoolExecutor(2) as pool:
        for name in map(str, range(10)):
            racers = {client: pool.submit(claim, name, client) for client in "ab"}
            loser, winner = sorted(racers, key=lambda client: not racers[client].exception())
            assert "exists" in str(racers[loser].exception()) and not racers[winner].exception()
            assert Run.open(folder, name).record.dataset == winner
