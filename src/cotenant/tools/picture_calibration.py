"""Calibrates one model on a video or on images, pre-processed as a pipeline would."""

import dataclasses

from cotenant.backends.options import LoadOptions
from cotenant.device.stream import CPU
from cotenant.errors import ModelError, UsageError
from cotenant.graph.int8 import Quantised
from cotenant.graph.onnx_model import OnnxModel
from cotenant.picture_models.detector_model import Detector
from cotenant.picture_models.image_model import ImageModel
from cotenant.pipeline.calibration import Calibrator
from cotenant.runtime.memory import USUAL_FRAME_SIZE
from cotenant.runtime.stage import Plan, Setup, Stage
from cotenant.stages.features import Features
from cotenant.stages.first_detector import DetectStage
from cotenant.stages.whole_frame import WholeFrameStage


def quantise_on_pictures(original: OnnxModel, options: LoadOptions) -> Quantised:
    stages = _stages_for(original, Setup(options, ()))
    plan = Plan(CPU, 1, batches_vary=False, sample=None, frame_sizes=frozenset([USUAL_FRAME_SIZE]))
    Calibrator(options.calibration).calibrate(stages, (), plan)
    (model,) = stages[-1].loaded_models()
    assert isinstance(model, ImageModel)
    assert model.quantised
    note = f"{model.quantised.note} The pictures were fed as {model.preprocessing}."
    return dataclasses.replace(model.quantised, note=note)


def _stages_for(model: OnnxModel, setup: Setup) -> list[Stage]:
    """As a detector if it is one, and otherwise as a classifier or an embedder."""
    try:
        return [DetectStage(Detector(model), None, None).open(setup)]
    except (ModelError, UsageError):
        pass
    try:
        return [WholeFrameStage(), Features(model).open(setup)]
    except (ModelError, UsageError) as error:
        raise UsageError(
            f"{model.name} does not show how pictures are to be fed to it, so it cannot be "
            "calibrated on them here. Give arrays that it takes, or use it in a pipeline, where "
            "its pre-processing can be stated."
        ) from error
