"""A web service that swaps its model without losing a request. Needs `pip install fastapi uvicorn`.

    python model_swap.py model.onnx
    curl localhost:8000/predict --json '[[1, 2, 3, 4]]'
    cp newer.onnx model.onnx && curl -X POST localhost:8000/reload

The model takes `x: float32[batch, n]`.
"""

import contextlib
import sys

import uvicorn
from fastapi import FastAPI, HTTPException

from managed_ort import InferenceSession, InvalidArgumentError, QueueFullError, RunTimeoutError


def make_app(path, timeout=5.0):
    async def open_batcher():
        async with await InferenceSession.open_async(path) as session:
            return session.batcher()  # which keeps the model alive

    @contextlib.asynccontextmanager
    async def lifespan(app):
        app.state.batcher = await open_batcher()
        yield
        app.state.batcher.close()

    app = FastAPI(lifespan=lifespan)

    @app.post("/predict")
    async def predict(rows: list[list[float]]):
        try:
            results = await app.state.batcher.run_async({"x": rows}, timeout=timeout)
        except InvalidArgumentError as error:
            raise HTTPException(400, str(error)) from None
        except (QueueFullError, RunTimeoutError):
            raise HTTPException(503, "the service is too busy") from None
        return results[0].numpy().tolist()

    @app.post("/reload")
    async def reload():
        new = await open_batcher()
        old = app.state.batcher
        app.state.batcher = new
        old.close()  # It answers what it has accepted, and then releases the old model.
        return old.statistics.to_dict()

    @app.get("/statistics")
    async def statistics():
        return app.state.batcher.statistics.to_dict()

    return app


if __name__ == "__main__":
    uvicorn.run(make_app(sys.argv[1]), host="127.0.0.1")
