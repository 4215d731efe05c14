"""A scripted reply or error in the form of each API: whole, and as the events of a stream."""

import json
import re
import zlib

_CREATED = 1_800_000_000


def _words(text):
    return re.findall(r"\s*\S+|\s+", text or "")


def _calls(request, reply):
    return [(c.id or f"call_{request.turn}_{n}", c) for n, c in enumerate(reply.calls)]


def _serial(request):
    """An ID that only an equal request gets. The turn alone comes again after a compaction."""
    return f"{request.turn}_{zlib.crc32(request.text.encode(errors='replace')):08x}"


def _all_input(reply):
    return reply.input_tokens + reply.cache_reads + reply.cache_writes


def _named(event):
    return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"


class _OpenAI:
    def error(self, refusal):
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        kind = "tokens" if refusal.status == 429 else kind
        details = {"message": refusal.message, "param": refusal.param, "code": refusal.code}
        return {"error": {"type": kind, **details}}

    def _usage(self, reply, input, output):
        cache = {"cached_tokens": reply.cache_reads, "cache_write_tokens": reply.cache_writes}
        return {
            f"{input}_tokens": _all_input(reply),
            f"{input}_tokens_details": cache,
            f"{output}_tokens": reply.output_tokens,
            f"{output}_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": _all_input(reply) + reply.output_tokens,
        }


class ChatCompletions(_OpenAI):
    def reply(self, request, reply):
        calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": call.name, "arguments": json.dumps(call.arguments)},
            }
            for id, call in _calls(request, reply)
        ]
        message = {"role": "assistant", "content": reply.text or None, "tool_calls": calls or None}
        if reply.ending == "declined":
            message |= {"content": None, "refusal": reply.text}
        reasons = {"truncated": "length", "refused": "content_filter"}
        reason = reasons.get(reply.ending, "tool_calls" if calls else "stop")
        return {
            "id": f"chat_{request.turn}",
            "object": "chat.completion",
            "created": _CREATED,
            "model": request.body["model"],
            "choices": [{"index": 0, "message": message, "finish_reason": reason}],
            "usage": self._usage(reply, "prompt", "completion"),
        }

    def events(self, request, body):
        [choice] = body["choices"]
        said = choice["message"]
        deltas = [
            {"role": "assistant"},
            *({"content": word} for word in _words(said["content"])),
            *({"refusal": word} for word in _words(said.get("refusal"))),
            *({"tool_calls": [{"index": n, **c}]} for n, c in enumerate(said["tool_calls"] or ())),
        ]
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]})
        usage = {**body, "object": "chat.completion.chunk", "choices": []}
        chunks = [{**usage, "choices": [choice], "usage": None} for choice in choices]
        wants_usage = (request.body.get("stream_options") or {}).get("include_usage", False)
        return [*chunks, *[usage] * wants_usage, "[DONE]"]

    def error_event(self, upset, body):
        return self.error(upset.how)

    def framed(self, event):
        return f"data: {event if event == '[DONE]' else json.dumps(event)}\n\n"


class Responses(_OpenAI):
    framed = staticmethod(_named)

    def reply(self, request, reply):
        reason = {"truncated": "max_output_tokens", "refused": "content_filter"}.get(reply.ending)
        status = "incomplete" if reason else "completed"
        said = {
            "type": "message",
            "id": f"msg_{_serial(request)}",
            "status": status,
            "role": "assistant",
            "content": [{"type": "output_text", "text": reply.text, "annotations": []}],
        }
        if reply.ending == "declined":
            said["content"] = [{"type": "refusal", "refusal": reply.text}]
        calls = [
            {
                "type": "function_call",
                "id": f"fc_{request.turn}_{id}",
                "status": status,
                "call_id": id,
                "name": call.name,
                "arguments": json.dumps(call.arguments),
            }
            for id, call in _calls(request, reply)
        ]
        reasoning = [item for item in reply.thinking if "thinking" not in item["type"]]
        return {
            "id": f"resp_{_serial(request)}",
            "object": "response",
            "created_at": _CREATED,
            "model": request.body["model"],
            "status": status,
            "incomplete_details": reason and {"reason": reason},
            "output": reasoning + [said] * bool(reply.text) + calls,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": self._usage(reply, "input", "output"),
        }

    def events(self, request, body):
        events = [{"type": "response.created", "response": self._empty(body, "in_progress")}]
        for index, item in enumerate(body["output"]):
            for kind, fields in self._item_events(item):
                events.append({"type": f"response.{kind}", "output_index": index, **fields})
        events.append({"type": f"response.{body['status']}", "response": body})
        return [{**event, "sequence_number": n} for n, event in enumerate(events)]

    def error_event(self, upset, body):
        error = {"code": upset.how.code or "server_error", "message": upset.how.message}
        if upset.bare:
            return {"type": "error", **error, "param": None, "sequence_number": 999}
        failed = {**self._empty(body, "failed"), "error": error}
        return {"type": "response.failed", "response": failed, "sequence_number": 999}

    def _empty(self, body, status):
        return {**body, "status": status, "incomplete_details": None, "output": [], "usage": None}

    def _item_events(self, item):
        empty = {"message": {"content": []}, "function_call": {"arguments": ""}}
        yield "output_item.added", {"item": {**item, **empty.get(item["type"], {})}}
        if item["type"] == "function_call":
            call = {"item_id": item["id"], "name": item["name"]}
            yield "function_call_arguments.delta", {**call, "delta": item["arguments"]}
            yield "function_call_arguments.done", {**call, "arguments": item["arguments"]}
        elif item["type"] == "message":
            [part], at = item["content"], {"item_id": item["id"], "content_index": 0}
            kind, field = part["type"], "text" if "text" in part else "refusal"
            yield "content_part.added", {**at, "part": {**part, field: ""}}
            for word in _words(part[field]):
                yield f"{kind}.delta", {**at, "delta": word, "logprobs": []}
            yield f"{kind}.done", {**at, field: part[field], "logprobs": []}
            yield "content_part.done", {**at, "part": part}
        yield "output_item.done", {"item": item}


_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class Messages:
    framed = staticmethod(_named)

    def reply(self, request, reply):
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        calls = [
            {"type": "tool_use", "id": id, "name": call.name, "input": call.arguments}
            for id, call in _calls(request, reply)
        ]
        reasons = {"truncated": "max_tokens", "refused": "refusal", "declined": "refusal"}
        writes = {"5m": 0, "1h": 0, reply.cache_lifetime: reply.cache_writes}
        return {
            "id": f"msg_{request.turn}",
            "type": "message",
            "role": "assistant",
            "model": request.body["model"],
            "content": reply.thinking + text + calls,
            "stop_reason": reasons.get(reply.ending, "tool_use" if calls else "end_turn"),
            "usage": {
                "input_tokens": reply.input_tokens,
                "output_tokens": reply.output_tokens,
                "cache_read_input_tokens": reply.cache_reads,
                "cache_creation_input_tokens": reply.cache_writes,
                "cache_creation": {f"ephemeral_{k}_input_tokens": n for k, n in writes.items()},
            },
        }

    def events(self, request, body):
        usage = body["usage"]
        begun = {**body, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
        events = [{"type": "message_start", "message": begun}]
        for index, block in enumerate(body["content"]):
            start, deltas = self._block_parts(block)
            events.append({"type": "content_block_start", "index": index, "content_block": start})
            events += ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
            events.append({"type": "content_block_stop", "index": index})
        totals = {name: count for name, count in usage.items() if name != "cache_creation"}
        stop = {"stop_reason": body["stop_reason"]}
        events.append({"type": "message_delta", "delta": stop, "usage": totals})
        return [*events, {"type": "message_stop"}]

    def error(self, refusal):
        kind = _ANTHROPIC_ERRORS.get(refusal.status, "api_error")
        details = {"details": {"error_code": refusal.code}} if refusal.code else {}
        return {"type": "error", "error": {"type": kind, "message": refusal.message, **details}}

    def error_event(self, upset, body):
        return self.error(upset.how)

    def _block_parts(self, block):
        """How a block starts, and the deltas that complete it."""
        match block["type"]:
            case "text":
                deltas = [{"type": "text_delta", "text": word} for word in _words(block["text"])]
                return {**block, "text": ""}, deltas
            case "tool_use":
                delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
                return {**block, "input": {}}, [delta]
            case "thinking":
                keys = "thinking", "signature"
                deltas = [{"type": f"{key}_delta", key: block[key]} for key in keys]
                return {**block, "thinking": "", "signature": ""}, deltas
        return block, []


BY_ENDPOINT = {"completions": ChatCompletions(), "responses": Responses(), "messages": Messages()}
