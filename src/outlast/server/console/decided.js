// The notice that stays where a request was, once someone else has decided it.

import { parse, readStart, runPath } from "./api.js";
import { h } from "./dom.js";
import { block, button, when } from "./parts.js";

const LOG_BYTES = 1_000_000;

/** The first decision about a request's call since it was last shown, or null if there is none. */
async function decisionOn({ run, call, seq }) {
  const { text } = await readStart(`${runPath(run)}/log`, { after: seq, follow: false }, LOG_BYTES);
  const lines = [...text.matchAll(/^data: (.*)\n/gm)].map(([, data]) => parse(data));
  const line = lines.find((one) => one.name === "call.resolved" && one.call === call);
  return line ? { ...line.value, time: line.time } : null;
}

/** What to say of a request that has gone, if anything. `attempt` is this page's answer to it. */
export async function noticeFor(need, attempt) {
  const refusal = await attempt?.then(() => null, (error) => error);
  if (attempt && !refusal) return null;
  const decision = need.call ? await decisionOn(need).catch(() => null) : null;
  if (!decision && !refusal) return null;
  // With no reply, or a failed one, the decision may be this page's own.
  const refused = decision && refusal?.status === 400 ? "Your answer was not taken, since this one came first." : refusal?.message;
  return { run: need.run, kind: need.kind, subject: need.text ?? need.effect?.name ?? need.signal, decision, refused };
}

function verdictIn({ kind, decision: { verdict, result } }) {
  if (verdict !== "done") return verdict === "retry" ? "Started again" : "Made to fail";
  if (kind === "approval") return result ? "Granted" : "Denied";
  return kind === "doubt" ? "Recorded as having happened" : "Answered";
}

export function drawNotice(notice, source, dismiss) {
  const { kind, subject, decision, refused } = notice;
  const title = decision ? `${verdictIn(notice)} by ${decision.by ?? "someone who gave no name"}` : "This request has changed";
  return h(`section.card.notice.decided.${refused ? "bad" : ""}`, { role: refused ? "alert" : null, "aria-label": title },
    h("header", h("h3", title), source),
    subject && h("p.question", subject),
    decision?.verdict === "done" && kind !== "approval" && block(JSON.stringify(decision.result, null, 2)),
    decision && h("p.muted", when(decision.time), decision.comment && ` · ${decision.comment}`),
    refused && h("p", h("strong", refused)),
    button("", "Dismiss", dismiss));
}
