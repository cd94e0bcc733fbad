"""Two real workers against one, and one against plain Keras.

The batch of 33 is odd, and 20 steps cross the end of an epoch, whose last batch is short.
"""

import os
import socket

import numpy as np
import psutil
import pytest

# Adam would hide a gradient that is twice too large.
SGD = {"optimizer": {"name": "sgd", "learning_rate": 0.05, "warmup": 0, "decay": "none"}}
NO_NOISE = {"model_options": {"filters": 8, "dense": 16, "batch_norm": False, "dropout": 0}}


def error(result, reference):
    """How far off the weights are, as a share of how far they have moved."""
    weights, first = np.array(reference["weights"]), np.array(reference["first"])
    return np.linalg.norm(result["weights"] - weights) / np.linalg.norm(weights - first)


@pytest.mark.parametrize(
    "changes",
    [NO_NOISE, {"model": "dense"}, {"model": "dense", "optimizer__clip_norm": 0.1}],
    ids=["cnn", "regularized", "clipped"],
)
def test_two_workers_match_one_and_plain_keras(pair, solo, new_run, changes):
    run = new_run(**SGD, **changes)
    (reference,) = solo.call("plain_keras_sgd", folder=run.folder)
    (one,), two = solo.train(run), pair.train(new_run(**SGD, **changes))
    assert two[0]["weights"] == two[1]["weights"]
    assert error(one, reference) < 1e-3 and error(two[0], reference) < 1e-3
    assert two[0]["metrics"] == pytest.approx(one["metrics"], abs=1e-4)
    assert not one["compiled"]


def test_a_synchronized_batch_norm_takes_both_workers_rows(pair, solo, new_run):
    changes = {"model": "synchronized", **SGD, "batch_size": 32, "budget__steps": 9}
    (reference,) = solo.call("plain_keras_sgd", folder=new_run(**changes).folder)
    assert error(pair.train(new_run(**changes))[0], reference) < 1e-3


def test_accumulation_and_replicas_give_the_same_step(pair, solo, new_run):
    changes = {"model": "dense", **SGD, "optimizer__clip_norm": 1.0}
    (reference,) = solo.call("plain_keras_sgd", folder=new_run(**changes).folder)
    in_parts = pair.train(new_run(**changes), micro_batch_size=7)[0]
    (replicas,) = solo.train(new_run(**changes), micro_batch_size=9, layout="replicas")
    assert in_parts["sizes"] == [6] and replicas["sizes"] == [9]
    assert error(in_parts, reference) < 1e-3 and error(replicas, reference) < 1e-3
    assert replicas["metrics"] == pytest.approx(in_parts["metrics"], abs=1e-4)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_stays_near_float32(pair, solo, new_run, precision):
    run = new_run("dense", **SGD, precision=precision, optimizer__clip_norm=1.0)
    (reference,) = solo.call("plain_keras_sgd", folder=run.folder)
    two = pair.train(run)
    assert precision in two[0]["dtypes"]
    assert two[0]["weights"] == two[1]["weights"]
    assert error(two[0], reference) < 0.05


def test_one_ranks_overflow_is_skipped_by_all(pair, new_run):
    run = new_run("overflowing", precision="float16")
    two = pair.train(run)
    assert two[0]["ending"] == "finished"
    assert two[0]["loss_scale"] == two[1]["loss_scale"] < 2**15
    assert two[0]["weights"] == two[1]["weights"] and np.isfinite(two[0]["weights"]).all()
    assert two[0]["metrics"]["top1"] > 0.2


@pytest.mark.parametrize("batch_size", [33, 7])
def test_validation_equals_one_process_with_the_saved_model(pair, solo, new_run, batch_size):
    """With BatchNorm, whose statistics each worker gathers alone, and 61 drawings."""
    run = new_run(batch_size=batch_size)
    two = pair.train(run)
    assert two[0]["weights"] == two[1]["weights"]
    (expected,) = solo.call("plain_keras_validation", folder=run.folder)
    assert two[0]["metrics"] == two[1]["metrics"] == pytest.approx(expected, abs=1e-5)
    per_class = (run.folder / "validation.json").read_json()["per_class"]
    assert sum(row["drawings"] for row in per_class.values()) == 61


def test_a_worker_whose_slice_is_all_padding(pair, solo, new_run):
    changes = {"model": "dense", **SGD, "batch_size": 1, "budget__steps": 3}
    (reference,) = solo.call("plain_keras_sgd", folder=new_run(**changes).folder)
    two = pair.train(new_run(**changes))
    assert two[1]["seen"] == [[], [], []]
    assert error(two[0], reference) < 1e-3


@pytest.mark.skipif(not hasattr(socket, "SO_BINDTODEVICE"), reason="needs Linux")
def test_tensorflows_server_is_tied_to_loopback(pair, new_run):
    pair.train(new_run("dense", budget__steps=1))
    listing = os.popen("ss -ltnH").read()
    for process in pair.processes:
        (port,) = [
            c.laddr.port
            for c in psutil.Process(process.pid).net_connections()
            if c.status == "LISTEN"
        ]
        assert f"%lo:{port} " in listing


@pytest.mark.slow
def test_xla_gives_the_same_steps(pair, solo, new_run):
    changes = {**SGD, **NO_NOISE, "optimizer__clip_norm": 1.0}
    (reference,) = solo.call("plain_keras_sgd", folder=new_run(**changes).folder)
    two = pair.train(new_run(**changes, xla=True))
    (replicas,) = solo.train(new_run(**changes, xla=True), micro_batch_size=9, layout="replicas")
    for result in (*two, replicas):
        assert result["compiled"] and error(result, reference) < 1e-3


def test_a_model_that_xla_cannot_compile_trains_without_and_says_so(pair, new_run):
    two = pair.train(new_run("paced", xla=True))
    assert not two[0]["compiled"] and two[0]["ending"] == "finished"
    assert "XLA can't compile" in two[0]["notes"][0] and "PyFunc" in two[0]["notes"][0]
