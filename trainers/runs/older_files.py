"""The files that releases without a ledger wrote into a run's or a sweep's folder.

This list is complete, and never grows: a run made since records its own files as it writes them.
"""

import re

_MODEL = r"model\.(keras|json)"
_EXPORT = r"exports/[0-9a-f]{12}"

OLDER_FILES = re.compile(
    "|".join(
        [
            r"(run|summary|sync|subset|validation|search)\.json",
            r"best\.yaml|callbacks\.pkl|out_of_fold\.csv",
            r"log\.txt|log/\d{20}\.txt",
            r"trials/\d{5}\.json",
            r"code/.+\.(py|pkl|keras|h5|hdf5)",
            rf"(model|parent)/{_MODEL}",
            r"tensorboard/events\.out\.tfevents\.\d{4}\.\d{6}",
            r"checkpoints/\d{4}-\d{10}/(manifest\.json|state\.npz|optimizer-\d+\.npz)",
            r"attempts/\d{4}/((claim|plan|result|workers/\d+)\.json|stop|pause)",
            r"attempts/\d{4}/(steps|validations|usage/\d+)/\d{6}\.json",
            r"attempts/\d{4}/ray/(\.validate_storage_marker|checkpoint_manager_snapshot\.json)",
            r"exports/predictions/\d{19}/(about\.json|submission\.csv)",
            rf"{_EXPORT}/(keras|litert|onnx|saved-model|web)/model(\.(keras|tflite|onnx))?(\.json)?",
            rf"{_EXPORT}/saved-model/model/(fingerprint|saved_model)\.pb",
            rf"{_EXPORT}/saved-model/model/variables/variables\.(index|data-\d+-of-\d+)",
            rf"{_EXPORT}/web/model/(model\.(onnx|json)|index\.html|(encode|sketchray|strokes)\.js)",
        ]
    )
)
