from trainers.config import Config
from trainers.runs.checkpoints import Position
from trainers.training.schedule import Schedule


def steps_with(flag, start=0, **settings):
    schedule = Schedule(Config(**settings), steps_per_epoch=10, start=Position(step=start))
    return [step + 1 for step in range(start, 25) if getattr(schedule.orders(step, None), flag)]


def test_validations_are_evenly_spread_also_after_a_resume():
    settings = {"budget": {"epochs": 2.5}, "validations": 4}
    assert steps_with("validate", **settings) == [7, 13, 19, 25]
    assert steps_with("validate", start=13, **settings) == [19, 25]
    assert steps_with("finish", **settings) == [25]


def test_saves_by_steps_and_at_each_validation():
    assert steps_with("save", budget={"steps": 25}, validations=2, checkpoint_every=10) == [
        10,
        13,
        20,
        25,
    ]
