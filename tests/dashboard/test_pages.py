"""Every page, run by Streamlit without a browser: empty, damaged, and given hostile names."""

import pytest
import streamlit as st
from streamlit.testing.v1 import AppTest

from app.cli import dashboard_server
from app.cluster.address import Address
from app.config.build import build_config, read_recipe
from app.web import gallery
from app.web.workspace import Workspace
from benchmarks.made_up_runs import make_up
from tests.helpers import as_csv, free_port, kaggle_rows, prepare, refusal, write
from trainers.config import Config
from trainers.errors import InputError
from trainers.runs.records import Summary, ValidationReport
from trainers.runs.series import SeriesWriter

PAGES = ("launch", "runs", "compare", "sweeps", "profiles", "data", "draw", "cluster")
TABS = ("Curves", "Speed", "Mistakes", "Model", "Logs", "Config")
HOSTILE = "<img src=x onerror=alert(1)> **[a](http://x)** $(id)"


@pytest.fixture(autouse=True)
def fresh(storage, own_cache, monkeypatch):
    monkeypatch.setenv("SKETCHRAY_CACHE", own_cache())
    st.cache_resource.clear()
    st.cache_data.clear()


def visit(page, state=None, errors=False, **query):
    """Fails on any exception, and on an error notice unless `errors` are expected."""
    script = f"from dashboard import frame, screens; import dashboard.screens.{page}\n"
    app = AppTest.from_string(f"{script}frame.guarded(screens.{page}.page)()", default_timeout=120)
    app.query_params.update(query)
    for key, value in (state or {}).items():
        app.session_state[key] = value
    assert not app.run().exception
    assert errors or "notice error" not in html(app)
    return app


def html(app):
    return "\n".join(element.proto.body for element in app.get("html"))


def test_a_fault_in_a_page_fails_its_test(monkeypatch):
    monkeypatch.setattr(Workspace, "summaries", lambda *_: 1 / 0)
    with pytest.raises(AssertionError, match="division by zero"):
        visit("runs", errors=True)


@pytest.mark.parametrize("page", PAGES)
def test_an_empty_page_says_what_to_do(page):
    app = visit(page)
    assert any(button.label.startswith("Launch") and not button.disabled for button in app.button)


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ({"workers": "999"}, "can never fit"),
        ({"gpus_per_worker": "1"}, "has no GPU"),
        ({"gpu_memory": "lots"}, "such as 6GB"),
        ({"price": "cheap"}, "--price"),
        ({"max_cost": "5"}, "needs --price"),
        ({"name": "taken"}, "exists"),
        ({"name": "../up"}, "t name a run"),
        ({"sets": "optimizer.lr=1"}, "optimizer.learning_rate"),
        ({"classes": ["cat"]}, "at least two"),
        ({"source": "Path or URI", "path": "/nowhere"}, "/nowhere doesn"),
        ({"kind": "Sweep", "space": "seed: 1"}, "how to choose seed"),
        ({"kind": "Sweep", "name": "old"}, "A trial would be named"),
    ],
)
def test_the_form_is_checked_before_launching(storage, state, cause):
    make_up(storage, "taken", 5)
    make_up(storage, "old-001", 5)
    app = visit("launch", state, errors=True)
    assert cause in html(app) and app.button[0].disabled


def test_the_command_line_quotes_what_was_typed(doodles_csv, tmp_path):
    source = write(tmp_path / "a b; $(id).csv", doodles_csv.read_bytes())
    app = visit("launch", {"source": "Path or URI", "path": str(source), "price": "0.5"})
    assert app.code[0].value.startswith(f"sketchray train '{source}' --name run-")
    assert "--price 0.5" in app.code[0].value and not app.button[0].disabled


def test_a_cluster_that_is_down_is_named_and_past_runs_still_open(storage, monkeypatch):
    monkeypatch.setenv(dashboard_server.ADDRESS, f"http://127.0.0.1:{free_port()}")
    make_up(storage, "old", 50)
    for page in ("launch", "cluster"):
        assert "No Ray cluster answers" in html(visit(page, errors=True))
    assert "Up to step 50" in html(visit("runs", run="old"))


@pytest.mark.parametrize(
    "damage", [b"", b'{"version": 1, "columns": {"x": [1]}}', b'{"version": 9}']
)
@pytest.mark.slow
def test_a_damaged_file_breaks_no_page(storage, damage):
    make_up(storage, "good", 20)
    files = [
        "run.json",
        "summary.json",
        "attempts/0001/claim.json",
        "attempts/0001/steps/000000.json",
    ]
    for number, file in enumerate(files):
        (make_up(storage, f"bad{number}", 20).folder / file).write(damage)
    (storage / "runs/odd name!/run.json").write(b"")
    (storage / "runs/not ours/events").write(b"")
    (storage / "sweeps/s/run.json").write(damage)
    assert len(visit("runs").dataframe[0].value) == 6
    for page in PAGES[2:]:
        visit(page, errors=True)
    names = ["good", *(f"bad{number}" for number in (0, 2, 3))]
    assert len(visit("compare", {"compared": names}).get("vega_lite_chart")) == 4
    for name in ("bad0", "bad1", "bad3", "odd name!"):
        app = visit("runs", errors=True, run=name)
        assert f"<h1>{name}</h1>" in html(app) and "Delete for good" in [
            b.label for b in app.button
        ]


def test_a_failed_run_leads_with_its_cause_and_hostile_text_stays_text(storage, tmp_path):
    dataset = prepare(
        write(tmp_path / "a.csv", as_csv(kaggle_rows(200, [HOSTILE, "b"]))), tmp_path / "d"
    )
    run = make_up(storage, "run", 20)
    pinned = {
        "dataset": dataset.location.uri,
        "dataset_id": dataset.manifest["id"],
        "classes": dataset.classes,
    }
    (run.folder / "run.json").write(run.record.model_copy(update=pinned).encode())
    failed = Summary(name="run", status="failed", message=HOSTILE, attempt=1, events=[HOSTILE])
    run.save_summary(failed)
    report = ValidationReport(
        step=20, drawings=1, metrics={}, per_class={HOSTILE: {"top1": 0, "drawings": 1}},
        confusions=[{"label": HOSTILE, "guess": "b", "count": 1}], mistakes=[(0, 0, 1)],
    )  # fmt: skip
    (run.folder / "validation.json").write(report.encode())
    run.log.append(HOSTILE.encode())

    for app in [visit("runs", {"tab": tab}, errors=True, run="run") for tab in TABS]:
        notices = [line for line in html(app).splitlines() if 'class="notice' in line]
        assert "&lt;img src=x" in notices[0] and "notice error" not in "".join(notices[1:])
        assert "<img" not in html(app) and not app.markdown
    assert len(visit("runs", {"tab": "Mistakes"}, errors=True, run="run").get("image")) == 2
    assert visit("data").selectbox[1].value == HOSTILE


def test_gpu_use_is_charted(storage):
    usage = SeriesWriter(make_up(storage, "run", 20).last_attempt().folder / "usage/0")
    for second in range(3):
        usage.add(
            step=second,
            time=second,
            drawings=9 * second,
            gpus=[{"index": 0, "use": 0.5, "used_mib": 9}],
        )
    usage.flush()
    titles = [title.value for title in visit("runs", {"tab": "Speed"}, run="run").subheader]
    assert titles[1:] == ["Drawings a second", "GPU use, %", "GPU memory, MiB"]


def test_compare_lists_only_the_keys_that_differ(storage):
    make_up(storage, "a", 20, Config(seed=1))
    make_up(storage, "b", 20, Config(optimizer={"name": "sgd"}))
    differences = visit("compare").dataframe[0].value.to_dict("index")
    assert differences == {
        "optimizer.name": {"a": "adamw", "b": "sgd"},
        "seed": {"a": "1", "b": "0"},
    }


@pytest.mark.parametrize("recipe", ["quick", "demo", "gpu", "kaggle-mobilenet"])
def test_a_clone_has_the_same_config_and_a_preview(storage, recipe):
    config = build_config(read_recipe(recipe), [("seed", 7)])
    file = Workspace(storage, Address()).recipe_of(make_up(storage, "run", 5, config))
    assert build_config(read_recipe(file.uri), []) == config
    preview = gallery.model_view(gallery.sample("@doodles", config), config)
    assert preview.shape == (128 * len(config.encoding.views), 1024, 4) and preview[..., :3].any()


def test_an_upload_cannot_leave_its_folder(storage):
    folder = Workspace(storage, Address()).stage(
        {"../../a.csv": b"1", "..": b"2", "c:\\x\\b.csv": b"3"}
    )
    assert [file.location for file in storage.files()] == [
        folder / n for n in ("a.csv", "b.csv", "upload")
    ]


def test_any_address_but_loopback_needs_a_password_or_a_login(monkeypatch):
    assert "needs a password" in refusal("dashboard", "--host", "0.0.0.0")
    with pytest.raises(InputError, match="every interface"):  # as under a bare `streamlit run`
        dashboard_server.guard(None)
    monkeypatch.setenv(dashboard_server.USERS, "a@example.org, B@example.org")
    assert "[auth]" in refusal("dashboard", "--host", "0.0.0.0")
    assert [dashboard_server.is_user(who) for who in ("b@example.org", "c@example.org", "")] == [
        True,
        False,
        False,
    ]
    monkeypatch.setenv(dashboard_server.PASSWORD, "sesame")
    assert dashboard_server.guard("0.0.0.0") == "password"
