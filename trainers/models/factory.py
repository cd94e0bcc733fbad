"""Build, try out, save and load the model of a run."""

import importlib.util
import sys
from types import ModuleType

import keras
import numpy as np

from trainers import scratch
from trainers.config import Config
from trainers.errors import RunFailed
from trainers.models.catalogue import BUILT_IN
from trainers.models.source import ModelSource
from trainers.storage import Location
from trainers.strokes.encode import Inputs

SCRATCH = "model"  # in the paths of the user's code, as tracebacks show them


class ModelFactory:
    """Uses the run's own copy of a user's code, so that later edits don't change the run."""

    def __init__(self, config: Config, classes: int, code: Location | None) -> None:
        self._config, self._classes = config, classes
        self._custom_objects: dict[str, object] = {}
        with scratch.folder(SCRATCH) as folder:
            if code:
                code.copy_to(Location.of(folder))
            self._source = ModelSource.parse(config.model, folder)
            if self._source.function:
                self._module = self._import()
            else:
                self._saved_model = self._source.file.read_bytes()

    def build(self, precision: str = "float32") -> keras.Model:
        """The same seed gives the same first weights."""
        policy = precision if precision == "float32" else f"mixed_{precision}"
        keras.utils.set_random_seed(self._config.seed)
        keras.config.set_dtype_policy(policy)
        try:
            model = self._make(policy)
        finally:
            keras.config.set_dtype_policy("float32")
        if not isinstance(model, keras.Model):
            raise RunFailed(f"{self._config.model} must return a keras.Model, not {type(model)}.")
        if not model.built:
            blank = [np.zeros((1, *view.shape), np.float32) for view in self._config.encoding.views]
            model(tuple(blank) if len(blank) > 1 else blank[0])
        return model

    def try_out(self, images: Inputs) -> None:
        """Find out now, not after hours, if a user's model doesn't fit or can't be loaded again."""
        if self._source.is_built_in:
            return
        name, model = self._config.model, self.build()
        outputs = np.asarray(model(images, training=False))
        count = len(keras.tree.flatten(images)[0])
        if outputs.shape != (count, self._classes):
            raise RunFailed(
                f"{name} gives outputs of shape {outputs.shape} for {count} drawings. "
                f"It must give one logit for each of the {self._classes} classes."
            )
        if (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-3):
            raise RunFailed(f"{name} outputs probabilities. Remove its softmax: we need logits.")
        if not model.trainable_variables:
            raise RunFailed(f"{name} has no trainable weights.")
        try:
            again = np.asarray(self.load(self.serialize(model))(images, training=False))
        except Exception as error:
            raise RunFailed(
                f"{name} can't be saved and loaded again: {str(error).strip().splitlines()[-1]} "
                "Give custom layers a `get_config`, and define them at the top level of the file."
            ) from error
        if not np.allclose(outputs, again, rtol=1e-2, atol=1e-3, equal_nan=True):
            raise RunFailed(
                f"{name} gives other outputs after saving and loading. Check `get_config` in its "
                "custom layers."
            )

    def serialize(self, model: keras.Model) -> bytes:
        with scratch.folder(SCRATCH) as folder:
            model.save(folder / "saved.keras")
            return (folder / "saved.keras").read_bytes()

    def load(self, data: bytes) -> keras.Model:
        # Lambda layers are allowed only where we run the user's own code anyway.
        own_code = bool(self._source.function) and not self._source.is_built_in
        with scratch.folder(SCRATCH) as folder:
            (folder / "saved.keras").write_bytes(data)
            return keras.saving.load_model(
                folder / "saved.keras", self._custom_objects, compile=False, safe_mode=not own_code
            )

    def _make(self, policy: str) -> object:
        config = self._config
        if self._source.function:
            build = getattr(self._module, self._source.function)
            network = BUILT_IN[config.model].network if self._source.is_built_in else None
            options = config.model_options | ({"network": network} if network else {})
            return build(config.encoding.shape, self._classes, **options)
        model = self.load(self._saved_model)
        _set_policy(model, policy)
        return model

    def _import(self) -> ModuleType:
        file = self._source.file
        if self._source.is_built_in:
            return importlib.import_module(f"trainers.models.{file.stem}")
        spec = importlib.util.spec_from_file_location(f"sketchray_user_{file.stem}", file)
        assert spec and spec.loader
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        # The user's modules may share a name with some that are loaded, as `app` often does.
        names = (
            {path.stem for path in file.parent.iterdir()} - {file.stem} - sys.stdlib_module_names
        )
        hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in names}
        sys.path.insert(0, str(file.parent))
        try:
            spec.loader.exec_module(module)
        finally:
            sys.path.remove(str(file.parent))
        # Forget the run's modules again: another run of an ensemble may have its own versions.
        for name, loaded in list(sys.modules.items()):
            if str(vars(loaded).get("__file__") if loaded else "").startswith(str(file.parent)):
                self._custom_objects |= {
                    key: value
                    for key, value in vars(sys.modules.pop(name)).items()
                    if callable(value) and getattr(value, "__module__", None) == name
                }
        sys.modules.update(hidden)
        return module


def _set_policy(layer: keras.Layer, policy: str) -> None:
    for inner in getattr(layer, "layers", []):
        _set_policy(inner, policy)
    if not isinstance(layer, keras.layers.InputLayer):
        layer.dtype_policy = policy
