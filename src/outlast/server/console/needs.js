// What a run needs from a person, each as a card with the means to answer.

import { numeric, parse, post, runPath } from "./api.js";
import { h, settle, sync } from "./dom.js";
import { actions, amount, block, button, facts, field, linkTo, when } from "./parts.js";

const needKey = (need) => JSON.stringify([need.run, need.kind, need.call]);

/** Each holds only what its card shows, so that a card is not redrawn while someone types. */
export function needsOf(timeline) {
  const { state, questions, seen } = timeline, pending = new Map(state.pending.map((call) => [call.call, call]));
  const asked = questions.map(({ call, text, is_approval }) => {
    const { schema, wake_at } = pending.get(call) ?? {};
    if (!is_approval) return { kind: "question", call, text, isText: schema?.type === "string", seen: seen[call] };
    return { kind: "approval", call, text, until: wake_at, seen: seen[call] };
  });
  const doubts = timeline.doubts.map(({ effect, sent }) => ({ kind: "doubt", call: effect.call, effect, sent, seen: seen[effect.call] }));
  const signals = state.pending
    .filter(({ call, signal }) => signal && state.status === "waiting" && !asked.some((need) => need.call === call))
    .map(({ call, signal }) => ({ kind: "signal", call, signal, seen: seen[`signal ${signal}`] }));
  const stopped = state.status === "parked" && !doubts.length ? [{ ...parkedNeed(timeline), seen: seen.resume }] : [];
  const halted = ["paused", "cancelled"].includes(state.status) && state.status;
  return [...doubts, ...stopped, ...asked, ...signals].map((need) => ({ ...need, run: state.id, halted }));
}

export const failureOf = ({ state: { id, status, error, next }, seen }) =>
  status === "failed" ? [{ kind: "failure", run: id, why: `${error.type}: ${error.message}`, next, seen: seen.resume }] : [];

function parkedNeed({ state: { reason, divergence, budget, deadline, next }, why, blocker, compared }) {
  const totals = Object.entries(budget.limit).map(([unit, limit]) => [unit, numeric(limit), numeric(budget.spent[unit] ?? 0)]);
  const spent = totals.filter(([, limit, used]) => used >= limit);
  if (blocker) return { kind: "blocked", why, blocker };
  if (divergence) return { kind: "divergence", ...divergence, compared, why };
  if (reason === "budget" && spent.length) return { kind: "budget", spent };
  return reason === "deadline" && deadline ? { kind: "deadline", deadline } : { kind: "parked", why, next };
}

export function showNeeds(parent, needs, { named } = {}) {
  const before = [...parent.children];
  sync(parent, needs, needKey, (need) => drawNeed(need, named));
  if (before.some((card, place) => card !== parent.children[place])) settle(parent);
}

function drawNeed(need, named) {
  const send = (verb, body) => post(`${runPath(need.run)}/${verb}`, body, need.seen);
  const [title, ...content] = CARDS[need.kind](need, send);
  const halted = need.halted && h("p.muted", `The run is ${need.halted}, and an answer does not change that.`);
  const source = named && h("a.mono", { href: linkTo(need.run) }, need.run);
  return h(`article.card.need.${need.kind}`, { "aria-label": title }, h("header", h("h3", title), source), content, halted);
}

function jsonField(label, placeholder, required = false) {
  const input = h("input.mono", { placeholder, required, spellcheck: "false", autocapitalize: "off" });
  function value() {
    try {
      return parse(input.value.trim() || "null");
    } catch {
      throw new Error('That is not JSON. Put text in double quotes, as in "sent".');
    }
  }
  return [field(label, input), value];
}

function approval({ call, text, until }, send) {
  return [
    "Approval",
    h("p.question", text),
    until && h("p.muted", `From ${when(until)} it counts as denied.`),
    actions((act) => [
      button("primary", "Grant", act(() => send("approve", { call }))),
      button("", "Deny", act(() => send("approve", { call, deny: true }))),
    ]),
  ];
}

function question({ call, text, isText }, send) {
  const answer = h("textarea", { rows: 2, required: true });
  const [input, value] = isText ? [field("Your answer", answer), () => answer.value] : jsonField("Your answer, as JSON", "250", true);
  const reply = () => send("resolve", { call, done: value() });
  const form = (act) => h("form", { onsubmit: act(reply) }, input, h("button.primary", "Send"));
  return ["Question", h("p.question", text), actions(form)];
}

function signal({ signal }, send) {
  const [input, value] = jsonField("Value, as JSON", "null");
  const key = crypto.getRandomValues(new Uint32Array(4)).join("-"); // A second press sends no second signal.
  const deliver = () => send(`signals/${encodeURIComponent(signal)}`, { value: value(), key });
  return ["Waiting for a signal", h("p", h("code", signal)), actions((act) => [input, button("", "Send it", act(deliver))])];
}

function doubt({ call, effect, sent, halted }, send) {
  const [input, value] = jsonField("If it happened: its result, as JSON", "null");
  const happened = effect.status === "unstored";
  const advice = happened
    ? " happened, but it has no result that can be stored. Give it one."
    : " may or may not have happened. Look for its key at the receiver, then say which.";
  return [
    "Effect in doubt",
    h("p", h("code", effect.name), advice),
    facts([["Key", h("code.whole", effect.key)], ["Arguments", block(effect.arguments)], ["Begun", [sent.length > 1 && `${sent.length} times, last on `, when(sent.at(-1))]]]),
    actions((act) => [
      input,
      button("primary", "It happened", act(() => send("resolve", { call, done: value() }))),
      !happened && halted !== "cancelled" && button("", "It did not: run it", act(() => send("resolve", { call, retry: true }))),
      !happened && button("", "It did not: fail it", act(() => send("resolve", { call, fail: true }))),
    ]),
  ];
}

/** One call's text, with the words marked that lie between what both begin and end with. */
function against(text, other) {
  const [own, theirs] = [text, other].map((one) => one.split(/\b/));
  let start = 0, end = 0;
  while (start < own.length && own[start] === theirs[start]) start++;
  while (start + end < Math.min(own.length, theirs.length) && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return h("pre", part(0, start), h("mark", part(start, own.length - end)), part(own.length - end));
}

function divergence({ recorded, asked, compared, why }, send) {
  const [was, now] = [recorded, asked].map((call, n) => `${call.name}(${compared ? JSON.stringify(compared[n], null, 2) : call.arguments})`);
  return [
    "Divergence",
    h("p", why),
    h("p", "If you accept, the new call runs as well."),
    h(".pair", h("", h("h4", "Recorded"), against(was, now)), h("", h("h4", "Asked for now"), against(now, was))),
    was === now && h("p.muted", "They differ in a part that is not stored, or in where the task makes them."),
    actions((act) => [
      button("", "Accept the change", act(() => send("resume", { accept: true }))),
      button("", "The old code is back: resume", act(() => send("resume"))),
    ]),
  ];
}

function budget({ spent }, send) {
  const totals = spent.map(([unit, , used]) => [unit, h("input", { type: "number", min: 0, step: "any", required: true, value: 2 * used || 1 })]);
  const raise = () => send("resume", { budget: Object.fromEntries(totals.map(([unit, input]) => [unit, input.valueAsNumber])) });
  const inputs = totals.map(([unit, input]) => field(`New total, in ${unit}`, input));
  return [
    "Budget reached",
    spent.map(([unit, limit, used]) => h("p", `It has spent ${amount(unit, used)} of ${amount(unit, limit)}.`)),
    actions((act) => h("form", { onsubmit: act(raise) }, inputs, h("button.primary", "Raise and resume"))),
  ];
}

function deadline({ deadline }, send) {
  const hours = h("input", { type: "number", min: 0, step: "any", required: true, value: 1 });
  const extend = () => send("resume", { deadline: hours.valueAsNumber * 3600 });
  const form = (act) => h("form", { onsubmit: act(extend) }, field("Hours from now", hours), h("button.primary", "Extend and resume"));
  return ["Deadline passed", h("p", `It was due by ${when(deadline)}.`), actions(form)];
}

const parked = ({ why, next }, send) => [
  "Parked",
  h("p", why),
  next && block(next),
  actions((act) => button("", "Resume", act(() => send("resume")))),
];

const failure = (need, send) => ["Failed", ...parked(need, send).slice(1)];

const blocked = ({ why, blocker }) => ["Parked", h("p", why, " ", h("a", { href: linkTo(blocker) }, `Open ${blocker}`))];

const unreadable = ({ why }) => ["Cannot be read", h("p", why)];

const CARDS = { approval, question, signal, doubt, divergence, budget, deadline, parked, failure, blocked, unreadable };
