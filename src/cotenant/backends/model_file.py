"""Catches the usual ways in which a model file is not one."""

from pathlib import Path

from cotenant.errors import ModelError

SAVED_MODEL_FILE = "saved_model.pb"


def check_model_file(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(256)
    except OSError as error:
        raise ModelError(
            f"Cannot read the model {path}: {error.strerror}. Check the path."
        ) from None
    text = start.decode("utf-8-sig", errors="replace").lstrip().lower()
    if not start:
        raise ModelError(f"The model {path} is empty. Download or export it again.")
    if start[4:8] == b"ORTM":
        raise ModelError(
            f"{path} is in the ORT format of ONNX Runtime's mobile builds, which Cotenant does "
            "not read. Give the .onnx file that it was converted from."
        )
    if start[4:8] == b"TFL3":
        raise ModelError(
            f"{path} is a TensorFlow Lite (LiteRT) model, which Cotenant does not read. Export "
            "the original to ONNX, or convert this file with "
            "`python -m tf2onnx.convert --tflite MODEL.tflite --output MODEL.onnx`."
        )
    if text.startswith("version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, not a model. Run `git lfs pull` to get it.")
    if text.startswith(("<!doctype", "<html", "<head", "<?xml")):
        raise ModelError(
            f"{path} is an HTML page, not a model. Download it from the file's raw link."
        )
