"""Calibrates the models that are to run in INT8, by passing a few frames through their stages."""

import dataclasses
import hashlib
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from cotenant.data.batch import Batch
from cotenant.data.frame import Frame
from cotenant.data.reader import Reader
from cotenant.errors import SourceError, UsageError
from cotenant.locks import ForkAwareLock
from cotenant.models.int8.samples import MOST_GROUPS, evenly
from cotenant.picture_models.image_model import ImageModel
from cotenant.pipeline.job import spread
from cotenant.runtime.stage import Plan, Stage
from cotenant.runtime.stage_runner import runners_for, through
from cotenant.sources.opening import reader_for
from cotenant.sources.sampling import spread_frames

log = logging.getLogger(__name__)

_HASHED_BYTES = 1 << 20  # from each end of a file; with its size, they tell it from any other


class Footage:
    """The sources that a calibration takes its frames from."""

    def __init__(self, readers: Sequence[Reader]) -> None:
        self.readers = evenly(readers, MOST_GROUPS)
        others = len(self.readers) - 1
        self.name = self.readers[0].name + f" and {others} more" * bool(others)

    @classmethod
    def named(cls, given: Any) -> "Footage":
        footage = cls([reader_for(each) for each in spread([given])])
        for reader in footage.readers:
            if not reader.is_live:
                reader.probe()
            if reader.is_paced:
                raise UsageError(
                    f"INT8 cannot be calibrated on {reader.name}, which can be read only once. "
                    "Record some of it, and give the file or a list of its frames."
                )
        return footage

    def frames(self) -> Iterator[Frame]:
        """What a short source cannot give is taken from the longer ones."""
        left = MOST_GROUPS
        by_length = sorted(self.readers, key=lambda reader: reader.frame_count or MOST_GROUPS)
        for position, reader in enumerate(by_length):
            try:
                for frame in spread_frames(reader, left // (len(by_length) - position)):
                    left -= 1
                    yield frame
            except SourceError as error:
                log.warning("The calibration goes on with the frames that can be read. %s", error)

    def identity(self) -> str:
        """It is the same for a copy of the files, and needs no decoding if there are files."""
        digest = hashlib.sha256()
        for reader in self.readers:
            files = [path for path in reader.files() if path.is_file()]
            sizes = {path: path.stat().st_size for path in files}
            digest.update(repr((list(sizes.values()), reader.settings.classes)).encode())
            for path in evenly(files, MOST_GROUPS):
                with path.open("rb") as file:
                    digest.update(file.read(_HASHED_BYTES))
                    file.seek(max(sizes[path] - _HASHED_BYTES, file.tell()))
                    digest.update(file.read(_HASHED_BYTES))
            for frame in () if files else spread_frames(reader, MOST_GROUPS):
                digest.update(np.asarray(frame.read_picture().data).tobytes())
        return digest.hexdigest()


class Calibrator:
    """`given` is the user's calibration, if any. `classes` are those that the pipeline keeps."""

    def __init__(self, given: Any, classes: object = None) -> None:
        self._given, self._classes, self._lock = given, classes, ForkAwareLock()

    def calibrate(self, stages: Sequence[Stage], readers: Sequence[Reader], plan: Plan) -> None:
        """Each model is calibrated once, before the first run that uses it."""
        with self._lock:
            if not (waiting := _uncalibrated(stages)):
                return
            footage = self._footage(readers, waiting[0].name)
            # What a model is fed follows from the frames, and from the stages up to its own.
            identities: dict[ImageModel, str] = {}
            lineage: list[object] = [footage.identity(), self._classes]
            for stage in stages:
                for model in _image_models(stage):
                    lineage += model.name, model.preprocessing, model.fixed_size
                    lineage.append(getattr(stage, "classes", None))
                    identities[model] = repr(lineage)
                    if model.rehearsal and (found := model.rehearsal.stored(repr(lineage)).read()):
                        model.use(found)
            if waiting := _uncalibrated(stages):
                origin = f"{_rehearse(stages, footage, plan)} frames of {footage.name}"
            for model in waiting:
                assert model.rehearsal
                stored = model.rehearsal.stored(identities[model])
                model.use(stored.read_or_make(model.rehearsal.calibration(origin)))

    def _footage(self, readers: Sequence[Reader], model_name: str) -> Footage:
        if self._given is not None:
            return Footage.named(self._given)
        if recorded := [each for each in readers if each.has_pictures and not each.is_paced]:
            return Footage(recorded)
        raise UsageError(
            f"INT8 needs pictures to calibrate {model_name} on, and this run has no file to take "
            "them from. Give calibration= or --calibration, with a recording or a folder of images."
        )


def _rehearse(stages: Sequence[Stage], footage: Footage, plan: Plan) -> int:
    """Returns the number of frames. The stages that neither find objects nor need it sit out."""
    last = max(position for position, stage in enumerate(stages) if _uncalibrated([stage]))
    cast = [stage for stage in stages[: last + 1] if stage.adds_labels or _uncalibrated([stage])]
    batches = (
        Batch([dataclasses.replace(frame, picture=frame.read_picture().on(plan.device))])
        for frame in footage.frames()
    )
    with plan.device:
        for stage in cast:
            for reader in footage.readers:
                stage.accept(reader)
            stage.prepare(plan)
        for model in _uncalibrated(cast):
            assert model.rehearsal
            model.rehearsal.forget()  # a stage may have tried its model out as it prepared
        return sum(map(len, through(runners_for(cast), batches)))


def _image_models(stage: Stage) -> list[ImageModel]:
    return [model for model in stage.loaded_models() if isinstance(model, ImageModel)]


def _uncalibrated(stages: Sequence[Stage]) -> list[ImageModel]:
    return [model for stage in stages for model in _image_models(stage) if model.rehearsal]
