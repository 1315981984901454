"""Find paraphrases of remembered attacks, by the meaning that the MiniLM model gives a sentence.

This needs the `embeddings` extra, so it is imported only once an antibody has a vector.
"""

import os
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

from sayso.errors import ConfigError, needs_extra
from sayso.screen.result import Span
from sayso.screen.scoring import Sentence

with needs_extra("embeddings"):
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

_MODEL = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_ALIKE = 0.7  # cosine


@cache
def _model() -> tuple[Any, Any]:
    with needs_extra("embeddings"):
        from huggingface_hub import hf_hub_download
    folder = os.environ.get("SAYSO_EMBEDDINGS")
    try:
        vocabulary, weights = (
            Path(folder, name) if folder else hf_hub_download(_MODEL, name) for name in _FILES
        )
        tokenizer = Tokenizer.from_file(str(vocabulary))
        session = onnxruntime.InferenceSession(str(weights))
    except Exception as error:  # these libraries share no narrower base
        raise ConfigError(f"cannot load the model {folder or _MODEL}: {error}") from error
    return tokenizer, session


def _meaning(text: str) -> Any:
    tokenizer, session = _model()
    encoded = tokenizer.encode(text.encode(errors="replace").decode())
    ids = np.array([[id for id in encoded.ids if id][:256]])  # 0 is padding
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


def vector(text: str) -> bytes:
    """Return the text's meaning, as a byte for each dimension."""
    return bytes(np.round(_meaning(text) * 127).astype(np.int8))


def paraphrases(text: list[Sentence], vectors: Mapping[str, bytes]) -> Iterator[tuple[str, float, Span]]:
    """Yield an antibody's id, a likeness and a span for each sentence, or pair, that means what it means."""
    ids = list(vectors)
    known = np.frombuffer(b"".join(vectors.values()), np.int8).reshape(len(vectors), -1)
    left = [sentence for sentence in text if len(sentence.words) > 3]
    matched: set[Span] = set()
    for passage in [*zip(left, strict=True), *pairwise(left)]:
        if matched.isdisjoint(sentence.span for sentence in passage):
            cosines = known @ _meaning(" ".join(sentence.text for sentence in passage)) / 127
            if cosines.max() >= _ALIKE:
                matched.update(sentence.span for sentence in passage)
                span = passage[0].span[0], passage[-1].span[1]
                yield ids[cosines.argmax()], min(float(cosines.max()), 1.0), span
