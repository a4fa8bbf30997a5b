"""A web service that finds the people in a picture, and gives a vector for each.

    DETECTOR=yolox.onnx EMBEDDER=osnet.onnx uvicorn --app-dir examples web_service:app
    curl --data-binary @street.jpg http://127.0.0.1:8000/people

The crops of all the requests in flight share the embedder's batches.
"""

import asyncio
import io
import os

import numpy as np
from fastapi import FastAPI, HTTPException, Request
from PIL import Image, ImageOps

import cotenant

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])

app = FastAPI()
detector = cotenant.Pipeline(os.environ["DETECTOR"], None, tracker=None, classes=["person"])
embedder = cotenant.load(os.environ["EMBEDDER"], max_batch=32)


def people_in(upload: bytes) -> list[tuple[list[float], np.ndarray]]:
    """Each person's box, and their crop as OSNet takes it."""
    try:
        picture = ImageOps.exif_transpose(Image.open(io.BytesIO(upload))).convert("RGB")
    except OSError:
        raise HTTPException(400, "The request's body is not a picture.") from None
    people = []
    for box in detector(np.asarray(picture)).boxes.tolist():
        crop = np.float32(picture.crop(box).resize((128, 256), Image.Resampling.BILINEAR))
        planes = ((crop / 255 - MEAN) / STD).transpose(2, 0, 1)
        people.append((box, np.ascontiguousarray(planes[None])))  # so it waits with no thread
    return people


@app.post("/people")
async def people(request: Request) -> list[dict[str, list[float]]]:
    found = await asyncio.to_thread(people_in, await request.body())
    outputs = await asyncio.gather(*(embedder.call_async(crop) for _, crop in found))
    return [
        {"box": box, "vector": output[embedder.outputs[0].name][0].tolist()}
        for (box, _), output in zip(found, outputs, strict=True)
    ]
