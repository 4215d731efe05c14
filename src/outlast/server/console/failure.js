// Why a run or a call failed: where, in which call or child, and what to do about it.

import { h } from "./dom.js";
import { block, facts, linkTo, shortName } from "./parts.js";

/** The notice on a failed run's page. */
export function drawFailure({ id, error, next }) {
  const about = facts([...origin(id, error), ["What to do", advice(error, next)]]);
  return h(".card.notice.bad.failure", h("h3", `Failed: ${error.type}`), error.message && block(error.message), about, foldedTraceback(error));
}

/** An error of the call whose ID is `own`. */
export function drawError(id, error, own) {
  const inner = error.call?.call === own ? { ...error, call: null } : error;
  return h(".failure", block(`${error.type}: ${error.message}`), facts(origin(id, inner)), foldedTraceback(error));
}

const origin = (id, { location, call, checkpoint, child }) => [
  ["Raised at", location && h("span.mono", location)],
  ["Failed call", call && h("a.mono", { href: linkTo(id, { at: checkpoint, tab: "Changes" }) }, `${shortName(call.name)}(${call.arguments})`)],
  ["Failed child", child && h("a.mono", { href: linkTo(child) }, child)],
];

function advice({ type, child }, next) {
  const command = next && [" ", h("code.whole", next)];
  if (type === "InDoubt") return ["Find out whether the effect happened, and resolve it. Until then, resuming fails in the same way.", command];
  return [`Put the cause right, then resume${child ? ", which resumes that child too" : ""}. Calls that succeeded are not repeated.`, command];
}

function foldedTraceback({ traceback, location }) {
  return location && h("details", h("summary", "Traceback"), h("pre.traceback", { tabindex: 0 }, traceback));
}
