// Results, arguments and messages, drawn so that text with lines in it reads as lines.

import { parse } from "./api.js";
import { h } from "./dom.js";
import { block, chip, facts } from "./parts.js";

const isObject = (value) => value?.constructor === Object;
const hasLines = (value) => typeof value === "string" && value.includes("\n");
const isShellResult = (value) => Number.isInteger(value.exit_code) && typeof value.stdout === "string" && typeof value.stderr === "string";
const isTurn = (value) => value.reply?.role === "assistant" && Array.isArray(value.reply.tool_calls) && Array.isArray(value.added);

export function drawValue(value) {
  if (!isObject(value)) return block(value);
  if (isTurn(value)) return drawMessage(value.reply);
  if (isShellResult(value)) return drawShellResult(value);
  return Object.values(value).some(hasLines) ? drawFields(value) : block(value);
}

const drawFields = (fields) => facts(Object.entries(fields).map(([name, value]) => [name, block(hasLines(value) ? value : JSON.stringify(value, null, 2))]));

function drawShellResult({ exit_code, stdout, stderr, timed_out, interrupted, ...others }) {
  const ending = [chip(exit_code ? "failed" : "done", `exit code ${exit_code}`), timed_out && chip("failed", "timed out"), interrupted && chip("interrupted")];
  const stream = (name, text) => text && [h("h4", name), block(text)];
  return h(".shell", h("p", ending), stream("stdout", stdout), stream("stderr", stderr), Object.keys(others).length > 0 && block(others));
}

/** The object that some JSON holds, if it has text that JSON would show with its line ends escaped. */
function withLines(json) {
  try {
    const value = parse(json);
    return isObject(value) && Object.values(value).some(hasLines) && value;
  } catch {
    return false;
  }
}

export function drawMessage({ role, text, reasoning, tool_calls, tool_name }) {
  const said = role === "tool" ? drawValue(withLines(text) || text) : text && h("p", text);
  const folded = (label, content) => h("details", h("summary", label), content);
  return h(`.message.from-${role}`,
    h("h4", role, tool_name && [" · ", h("span.mono", tool_name)]),
    reasoning && folded("Reasoning", h("p", reasoning)),
    role === "system" ? folded("Instructions", said) : said,
    tool_calls.map(drawToolCall));
}

function drawToolCall({ name, arguments: json }) {
  const fields = withLines(json);
  return fields ? [h("p.mono", name), drawFields(fields)] : block(`${name}(${json})`);
}
