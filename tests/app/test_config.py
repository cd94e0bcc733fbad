import pytest

from app.config.build import build_config, parse_assignments, read_recipe, recipe_names
from tests.helpers import raising, write
from trainers.config import Config
from trainers.errors import InputError


def configure(*assignments, recipe="quick"):
    return build_config(read_recipe(recipe), parse_assignments(assignments))


@pytest.mark.parametrize("recipe", recipe_names())
def test_a_config_survives_being_stored(recipe):
    config = configure(
        "resources.workers=2:4", "resources.gpus=0,2", "checkpoint_every=5m", recipe=recipe
    )
    assert Config.model_validate_json(config.model_dump_json()) == config
    assert build_config(config.model_dump(), []) == config
    assert (config.resources.workers, config.checkpoint_every.seconds) == ((2, 4), 300)


def test_set_overrides_one_key_and_a_budget_replaces_the_recipes():
    config = configure("optimizer.learning_rate=1e-3", "budget.steps=7")
    assert (config.optimizer.learning_rate, config.optimizer.weight_decay) == (0.001, 0.12)
    assert config.budget.model_dump(exclude_none=True) == {"steps": 7}


def test_another_model_or_encoding_drops_the_recipes_options_for_it():
    assert configure("model=mine.py:build", recipe="demo").model_options == {}
    assert configure("encoding=grey").encoding.shape == (64, 64, 1)
    assert configure("encoding.size=32", "encoding=grey").encoding.shape == (32, 32, 1)
    assert configure("encoding.size=32").encoding.shape == ((32, 32, 16), (48, 6), (8, 20))


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("batchsize=3", "Did you mean 'batch_size'?"),
        ("optimiser.name=sgd", "Did you mean 'optimizer.name'?"),
        ("optimizer.learning_rat=1", "Did you mean 'optimizer.learning_rate'?"),
        ("lr=1", "Did you mean 'optimizer.learning_rate'?"),
        ("workers=2", "Did you mean 'resources.workers'?"),
        ("batch_size=0", "Bad value 0 for batch_size"),
        ("budget.minutes=nan", "budget.minutes"),
        ("resources.workers=4:2", "a range such as 2:4"),
        ("resources.gpu_memory=8", "a size such as 6GB"),
        ("resources.gpus_per_worker=1.5", "whole number"),
        ("checkpoint_every=soon", "a duration such as 90s"),
        ("data.columns.lable=x", "data.columns.lable"),
        ("seed", "KEY=VALUE"),
        ("seed=[", "not valid YAML"),
    ],
)
def test_mistakes_are_explained(assignment, message):
    with pytest.raises(InputError) as error:
        configure(assignment)
    assert message in str(error.value)


def test_a_recipe_file_finds_the_model_beside_it(tmp_path):
    model = write(tmp_path / "net.py", "")
    recipe = write(tmp_path / "mine.yaml", "model: net.py:make\ndata: {classes: [no, 007]}\n")
    config = configure(recipe=str(recipe))
    assert (config.model, config.data.classes) == (f"{model}:make", ["no", "007"])


@pytest.mark.parametrize(("memory", "cap"), [("growth", None), ("0.25", 4000), ("6GB", 6144)])
def test_gpu_memory(memory, cap):
    assert configure(f"resources.gpu_memory={memory}").resources.memory_cap(16_000) == cap


def test_the_schedule_warms_up_and_decays():
    optimizer = configure("optimizer={learning_rate: 2, warmup: 0.2, decay: cosine}").optimizer
    assert [optimizer.rate_at(p) for p in (0.1, 0.2, 0.6, 1)] == pytest.approx([1, 2, 1, 0])


@pytest.mark.parametrize(
    ("assignments", "model", "encoding"),
    [
        ([], "joint", "all"),
        (["encoding=both"], "joint", "both"),
        (["model=mine.py"], "mine.py", "pen"),
        (["model=mine.py", "encoding=both"], "mine.py", "both"),
        (["model=small_cnn"], "small_cnn", "pen"),
        (["model=sequence"], "sequence", "points"),
        (["model=xception"], "xception", "grey"),
        (["encoding=grey"], "small_cnn", "grey"),
        (["encoding=points"], "sequence", "points"),
    ],
)
def test_a_model_and_an_encoding_are_made_to_fit(assignments, model, encoding):
    config = build_config(read_recipe("quick"), parse_assignments(assignments))
    assert (config.model, config.encoding.name) == (model, encoding)


@pytest.mark.parametrize(
    ("assignments", "cause"),
    [
        (["model=joint", "encoding=grey"], "--set encoding=all"),
        (["model=xception", "encoding=grey"], "size 71 or more"),
        (["max_cost=5"], "--price"),
    ],
)
def test_settings_that_cannot_go_together(assignments, cause):
    with raising("bad_value", match=cause):
        build_config(read_recipe("quick"), parse_assignments(assignments))


def test_a_recipe_takes_dotted_keys_beside_blocks(tmp_path):
    text = """
    optimizer.learning_rate: 0.1
    optimizer: {name: sgd}
    encoding: pen
    encoding.size: 9
    data: {columns.label: kind}
    model_options.filters: 8
    """
    config = configure(recipe=str(write(tmp_path / "mine.yaml", text)))
    assert (config.optimizer.learning_rate, config.optimizer.name) == (0.1, "sgd")
    assert (config.encoding.shape, config.data.columns) == ((9, 9, 16), {"label": "kind"})
    assert config.model_options == {"filters": 8}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "optimizer:\n  name: sgd\nseed: 1\noptimizer:\n  warmup: 0",
            "'optimizer' twice, in lines 1 and 4",
        ),
        ("augment: {rotate: 1, rotate: 2}", "'rotate' twice"),
        ("augment: {rotate: 1}\naugment.rotate: 2", "'augment.rotate' twice"),
        ("checkpoint_every: 5\ncheckpoint_every.seconds: 2", "'checkpoint_every.seconds' twice"),
    ],
)
def test_a_recipe_that_says_something_twice_is_refused(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        read_recipe(str(write(tmp_path / "mine.yaml", text)))
