import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from pydantic_ai.embeddings import Embedder, infer_embedding_model

import outlast
from tests.support.embeddings import by_topic

NAME = "openai:text-embedding-3-small"


class Provider(BaseHTTPRequestHandler):
    """OpenAI's embeddings, at 1,000 tokens a text. It keeps connections open, as OpenAI does."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        vectors = by_topic(request["input"])
        data = [{"index": i, "embedding": v, "object": "embedding"} for i, v in enumerate(vectors)]
        usage = dict.fromkeys(["prompt_tokens", "total_tokens"], 1000 * len(data))
        body = json.dumps({"data": data, "model": request["model"], "usage": usage}).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(autouse=True)
def provider(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("OPENAI_BASE_URL", f"http://127.0.0.1:{server.server_port}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        yield
        server.shutdown()


@pytest.mark.parametrize(
    ("make", "is_async"), [(str, True), (infer_embedding_model, False), (Embedder, True)]
)
def test_a_models_tokens_and_price_are_charged(store_location, make, is_async):
    @outlast.task
    async def awaiting():
        memory = outlast.memory("n", make(NAME))
        await memory.put("a", "truck")
        await memory.put("b", "kitten")
        return (await memory.search("cat"))[0].key

    @outlast.task
    def blocking():
        memory = outlast.sync.memory("n", make(NAME))
        memory.put("a", "truck")
        memory.put("b", "kitten")
        return memory.search("cat")[0].key

    assert outlast.run((awaiting if is_async else blocking)(), id="r", store=store_location) == "b"
    with outlast.sync.connect(store_location) as client:
        spent = client.get("r").state().budget.spent
    assert spent["tokens"] == 3000
    assert spent["usd"] == pytest.approx(0.00006)
