"""The usual ways to pre-process, and the refusal that lists them where a model's is not known."""

from collections.abc import Mapping

from cotenant.errors import UsageError
from cotenant.picture_models.trial import Trial
from cotenant.vision.heads.yolo import ULTRALYTICS, YOLOX
from cotenant.vision.preprocessing import IMAGENET, IMAGENET_MEAN, IMAGENET_STD, Preprocessing

BGR_BYTES = Preprocessing(color="bgr", pixel_range=255)

FOR_DETECTORS = {
    "YOLOv5 and later": ULTRALYTICS,
    "legacy YOLOX, and ByteTrack's weights": Preprocessing(
        mean=IMAGENET_MEAN, std=IMAGENET_STD, resize="letterbox-top-left"
    ),
    "YOLOX": YOLOX,
    "a graph that scales RGB itself": Preprocessing(pixel_range=255, resize="letterbox"),
}
FOR_CROPS = {
    "a graph that scales RGB itself, as Keras' EfficientNet does": Preprocessing(pixel_range=255),
    "Keras' MobileNet, Inception and Xception": Preprocessing(mean=(0.5,) * 3, std=(0.5,) * 3),
    "Keras' ResNet and VGG, and Caffe": Preprocessing(
        color="bgr", pixel_range=255, mean=(103.939, 116.779, 123.68)
    ),
    "timm, torchvision and Keras' DenseNet": IMAGENET,
    "RGB from 0 to 1": Preprocessing(),
    "OpenCV and OpenVINO": BGR_BYTES,
}
FOR_ULTRALYTICS_CLASSIFIERS = {
    "the classifiers of YOLOv8 and later": Preprocessing(resize="center-crop"),
    "timm and torchvision": IMAGENET,
}


def unknown_preprocessing(
    cause: str, role: str, conventions: Mapping[str, Preprocessing], trial: Trial
) -> UsageError:
    """It lists the conventions that the model's graph does not rule out."""
    possible = [name for name, each in conventions.items() if trial.suits(each) is not False]
    lines = (f"\n  {name}: {_flags(role, conventions[name])}" for name in possible or conventions)
    return UsageError(
        f"{cause} State the pre-processing that it was trained with, by flags or by the keywords "
        f"of the same names. These are usual:{''.join(lines)}"
    )


def _flags(role: str, preprocessing: Preprocessing) -> str:
    values = {"color": preprocessing.color, "pixel-range": f"{preprocessing.pixel_range:g}"}
    for name, numbers in ("mean", preprocessing.mean), ("std", preprocessing.std):
        values[name] = ",".join(f"{number:g}" for number in numbers)
    if preprocessing.resize != "stretch":
        values["resize"] = preprocessing.resize
    return " ".join(f"--{role}-{name} {value}" for name, value in values.items())
