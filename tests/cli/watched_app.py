"""Tasks whose spans are appended to spans.jsonl."""

import json
import logging
import os
from pathlib import Path

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import (
    BatchSpanProcessor,
    SimpleSpanProcessor,
    SpanExporter,
    SpanExportResult,
)
from waits import hold, quote

import outlast


class ToFile(SpanExporter):
    def export(self, spans):
        with open("spans.jsonl", "a") as file:
            file.writelines(json.dumps(json.loads(span.to_json())) + "\n" for span in spans)
        return SpanExportResult.SUCCESS


provider = TracerProvider()
provider.add_span_processor(
    BatchSpanProcessor(ToFile(), schedule_delay_millis=3_600_000)
    if os.environ.get("BATCH")
    else SimpleSpanProcessor(ToFile())
)
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("app")


@outlast.step(retry=outlast.Retry(attempts=2, delay=0))
def flaky(word: str) -> str:
    if not Path("tried").exists():
        Path("tried").touch()
        raise ValueError(word)
    with tracer.start_as_current_span("mine"):
        return word


@outlast.task
def child(word: str) -> str:
    outlast.now()
    return flaky(word)


@outlast.task
async def family() -> str:
    await quote("hush")
    await hold()
    return await (await outlast.spawn(child("hush"), id="kid")).result()


@outlast.task
async def noisy(text: str) -> None:
    logging.getLogger("app").warning("%s", text, exc_info=ValueError("why"))
    raise RuntimeError(text)
