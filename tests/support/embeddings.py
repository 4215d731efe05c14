"""Functions for `memory(embed=...)`: a scripted one, and a small real model."""

from functools import cache
from unittest import SkipTest

from bootstrap.embeddings import MODEL, READY

TOPICS = [("cat", "kitten"), ("car", "truck"), ("tea", "coffee")]


def by_topic(texts):
    """One dimension for each topic, and one that every text has a little of."""
    return [[*(sum(w in text for w in topic) for topic in TOPICS), 0.1] for text in texts]


def minilm(texts):
    """all-MiniLM-L6-v2: the mean of its tokens' vectors."""
    import numpy

    tokenizer, session = load_minilm()
    vectors = []
    for text in texts:
        ids = numpy.array([tokenizer.encode(text).ids], dtype="int64")
        mask = (ids != 0).astype("int64")
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
        vectors.append(session.run(None, inputs)[0][0][mask[0] == 1].mean(axis=0))
    return numpy.array(vectors)


@cache
def load_minilm():
    if not (MODEL / READY).exists():
        raise SkipTest("no embedding model (make servers)")
    import onnxruntime
    from tokenizers import Tokenizer

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        MODEL / "onnx/model.onnx", options, providers=["CPUExecutionProvider"]
    )
    return Tokenizer.from_file(str(MODEL / "tokenizer.json")).compile(), session
