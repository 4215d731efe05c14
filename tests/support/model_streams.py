"""A whole reply as the server-sent events of its API. Text comes a word at a time."""

import json
import re


def _words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def _named(events):
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def chat(body):
    [choice] = body["choices"]
    said = choice["message"]
    deltas = [
        {"role": "assistant"},
        *({"content": word} for word in _words(said["content"])),
        *({"tool_calls": [{"index": n, **c}]} for n, c in enumerate(said["tool_calls"] or ())),
    ]
    choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
    last = {**body, "object": "chat.completion.chunk", "choices": []}
    chunks = [*({**last, "choices": [choice], "usage": None} for choice in choices), last]
    return "".join(f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"])


def response(body):
    begun = {**body, "status": "in_progress", "output": [], "usage": None}
    events = [{"type": "response.created", "response": begun}]
    for index, item in enumerate(body["output"]):
        for kind, fields in _item_events(item):
            events.append({"type": f"response.{kind}", "output_index": index, **fields})
    events.append({"type": "response.completed", "response": body})
    return _named({**event, "sequence_number": n} for n, event in enumerate(events))


def _item_events(item):
    empty = {"message": {"content": []}, "function_call": {"arguments": ""}}.get(item["type"], {})
    yield "output_item.added", {"item": {**item, **empty}}
    if item["type"] == "function_call":
        call = {"item_id": item["id"], "name": item["name"]}
        yield "function_call_arguments.delta", {**call, "delta": item["arguments"]}
        yield "function_call_arguments.done", {**call, "arguments": item["arguments"]}
    elif item["type"] == "message":
        [part], at = item["content"], {"item_id": item["id"], "content_index": 0}
        yield "content_part.added", {**at, "part": {**part, "text": ""}}
        for word in _words(part["text"]):
            yield "output_text.delta", {**at, "delta": word, "logprobs": []}
        yield "output_text.done", {**at, "text": part["text"], "logprobs": []}
        yield "content_part.done", {**at, "part": part}
    yield "output_item.done", {"item": item}


def message(body):
    events = [{"type": "message_start", "message": {**body, "content": [], "stop_reason": None}}]
    for index, block in enumerate(body["content"]):
        start, deltas = _block_parts(block)
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        events.append({"type": "content_block_stop", "index": index})
    stop = {"stop_reason": body["stop_reason"]}
    events.append({"type": "message_delta", "delta": stop, "usage": body["usage"]})
    return _named([*events, {"type": "message_stop"}])


def _block_parts(block):
    """How a block starts, and the deltas that complete it."""
    match block["type"]:
        case "text":
            deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
            return {**block, "text": ""}, deltas
        case "tool_use":
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
            return {**block, "input": {}}, [delta]
        case "thinking":
            deltas = [
                {"type": f"{key}_delta", key: block[key]} for key in ("thinking", "signature")
            ]
            return {**block, "thinking": "", "signature": ""}, deltas
    return block, []
