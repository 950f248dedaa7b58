"""onnxruntime behind Starlette and uvicorn, as one would write it by hand. `serving.py` starts it.

Its arguments are an ONNX file, the threads of one run (0 for all cores), and for texts a tokenizer.json.
"""

import asyncio
import base64
import io
import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import uvicorn
from PIL import Image, ImageOps
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from cltrain.serve.running import listen, url_of
from cltrain.threads import thread_count

MEAN, STD = np.float32([123.675, 116.28, 103.53]), np.float32([58.395, 57.12, 57.375])


def main(file, threads, tokenizer_file=None):
    settings, pool = onnxruntime.SessionOptions(), ThreadPoolExecutor(thread_count())
    settings.intra_op_num_threads = int(threads) or thread_count()
    session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
    if tokenizer_file:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(tokenizer_file)
        tokenizer.no_padding()

    def classify(content):
        image = ImageOps.fit(Image.open(io.BytesIO(content)).convert("RGB"), (224, 224), Image.BILINEAR)
        x = ((np.asarray(image) - MEAN) / STD).transpose(2, 0, 1)[None]
        [[scores]] = session.run(None, {session.get_inputs()[0].name: x})
        best = {
            "prediction": str(scores.argmax()),
            "probability": 1 / float(np.exp(scores - scores.max()).sum()),
        }
        return {"predictions": [best]}

    def embed(text):
        ids = np.array([tokenizer.encode(text).ids])
        mean = session.run(None, {"ids": ids})[0][0].mean(0)
        return {"data": [{"embedding": base64.b64encode(mean / np.linalg.norm(mean)).decode()}]}

    async def predict(request):
        async with request.form() as form:
            content = await form["file"].read()
        return JSONResponse(await asyncio.get_running_loop().run_in_executor(pool, classify, content))

    async def embeddings(request):
        text = (await request.json())["input"]
        return JSONResponse(await asyncio.get_running_loop().run_in_executor(pool, embed, text))

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/v1/embeddings", embeddings, methods=["POST"]),
    ]
    listener = listen("127.0.0.1", 0)
    print(json.dumps({"url": url_of(listener)}), flush=True)
    uvicorn.Server(uvicorn.Config(Starlette(routes=routes), log_level="warning")).run([listener])


if __name__ == "__main__":
    main(*sys.argv[1:])
