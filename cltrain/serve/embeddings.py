"""OpenAI's protocol for embeddings."""

import base64
from typing import Any

from cltrain.errors import InputError
from cltrain.serve.bodies import Embeddings, Given, Samples
from cltrain.serve.limits import Refusal, check_limit
from cltrain.serve.reading import PHOTOS, decoded_photo
from cltrain.serve.service import Service


def gives_embeddings(service: Service) -> bool:
    """Whether it embeds what the protocol can carry: texts, or photos as base64."""
    takes_strings = "texts" in service.forms or service.forms.get("file") == PHOTOS
    return service.embedding is not None and takes_strings


def embeddings(service: Service, body: Embeddings) -> dict[str, Any]:
    if not gives_embeddings(service):
        raise Refusal(404, "this model is no embedder of texts or photos. Use /predict.")
    inputs = [body.input] if isinstance(body.input, str) else body.input
    if not inputs or not all(isinstance(each, str) for each in inputs):
        raise InputError(
            "input: expected a text or a list of texts. Another tokenizer's ids mean nothing here."
        )
    check_limit(len(inputs), service.most_samples, "inputs")
    [width] = service.model.pipeline.tasks[str(service.embedding)].shape
    if body.dimensions not in (None, width):
        raise InputError(f"dimensions: this model's embeddings have {width}. Leave it out.")
    if "texts" in service.forms:
        given = Given(Samples(texts=inputs))
    else:
        given = Given(Samples(), tuple(decoded_photo(x, f"input {n}") for n, x in enumerate(inputs)))
    vectors, tokens = service.embed(given)
    is_packed = body.encoding_format == "base64"
    rows = [
        base64.b64encode(x.astype("<f4").tobytes()).decode() if is_packed else x.tolist() for x in vectors
    ]
    return {
        "object": "list",
        "data": [{"object": "embedding", "index": index, "embedding": x} for index, x in enumerate(rows)],
        "model": service.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
