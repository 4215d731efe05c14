// The card for each kind of need, with the means to answer it.
//
// A function in `CARDS` gives a card's title and then its content. `send(verb, body)` posts the answer.

import { get, newKey, numeric, runPath } from "./api.js";
import { fill, h } from "./dom.js";
import { drawError } from "./failure.js";
import { schemaForm, takesAnything } from "./forms.js";
import { actions, amount, block, button, facts, field, linkTo, problem, when } from "./parts.js";

const NAME = "outlast.name";

export const needKey = (need) => JSON.stringify([need.run, need.kind, need.call]);

export function limitReached(reason, { budget, deadline }) {
  const totals = Object.entries(budget.limit).map(([unit, limit]) => [unit, numeric(limit), numeric(budget.spent[unit] ?? 0)]);
  const spent = totals.filter(([, limit, used]) => used >= limit);
  if (reason === "budget" && spent.length) return { kind: "budget", spent };
  return reason === "deadline" && deadline ? { kind: "deadline", deadline } : null;
}

export function drawNeed(need, send, source) {
  const [title, ...content] = CARDS[need.kind](need, send);
  const misfit = need.misfit && h("p.problem", `The last answer was not taken: ${need.misfit}`);
  const halted = need.halted && h("p.muted", `The run is ${need.halted}, and an answer does not change that.`);
  return h(`article.card.need.${need.kind === "signal" ? "signal" : ""}`, { "aria-label": title }, h("header", h("h3", title), source), content, misfit, halted);
}

/** The fields for who decides and why. The browser remembers the name, for every card. */
function signature(why = "Comment (optional)") {
  const name = h("input.by", { value: localStorage.getItem(NAME), autocomplete: "name", oninput: remember }), comment = h("input");
  function remember() {
    localStorage.setItem(NAME, name.value);
    for (const other of document.querySelectorAll("input.by")) if (other !== name) other.value = name.value;
  }
  const read = () => ({ by: name.value.trim() || null, comment: comment.value.trim() || null });
  return { element: h(".pair", field("Your name (optional)", name), field(why, comment)), read };
}

const buttons = (...all) => h(".buttons", all);

const verdicts = (act, approve, mainKind) => [button(mainKind, "Grant", act(() => approve(false))), button("", "Deny", act(() => approve(true)))];

function approval({ call, text, until }, send) {
  const signed = signature(), approve = (deny) => send("approve", { call, deny, ...signed.read() });
  return [
    "Approval",
    h("p.question", text),
    until && h("p.muted", `From ${when(until)} it counts as denied.`),
    actions((act) => h(".form", signed.element, buttons(verdicts(act, approve, "primary")))), // No form: Enter must not grant.
  ];
}

function question({ call, text, schema, signal, until, initial }, send) {
  const answer = schemaForm(schema, "Your answer", initial), signed = signature();
  const reply = () => send("resolve", { call, done: answer.read(), ...signed.read() });
  const approve = (deny) => send("approve", { call, deny, ...signed.read() });
  function form(act) {
    // A LangGraph interrupt takes anything, and often means yes or no. Those must not replace what is typed.
    const shortcuts = takesAnything(schema) && !signal ? verdicts(act, approve, "") : [];
    const oninput = () => shortcuts.forEach((shortcut) => (shortcut.disabled = !answer.isBlank()));
    oninput();
    return h("form.form", { onsubmit: act(reply), oninput }, answer.element, signed.element, buttons(h("button.primary", "Send"), shortcuts));
  }
  return ["Question", h("p.question", text), until && h("p.muted", `It times out on ${when(until)}.`), actions(form)];
}

function signal({ signal, schema }, send) {
  const input = schemaForm(schema, takesAnything(schema) ? "Value (optional)" : "Value");
  const value = () => (takesAnything(schema) && input.isBlank() ? null : input.read());
  const key = newKey(); // A second press sends no second signal.
  const deliver = () => send(`signals/${encodeURIComponent(signal)}`, { value: value(), key });
  return ["Waiting for a signal", h("p", h("code", signal)), actions((act) => h(".form", input.element, buttons(button("", "Send it", act(deliver)))))];
}

function doubt(need, send) {
  const { run, call, effect, sent, error } = need, happened = effect.status === "unstored";
  const advice = happened
    ? [h("code", effect.name), " happened, but it has no result that can be stored. Give it one."]
    : [h("strong", "First find out whether ", h("code", effect.name), " happened."), " Look for its key or its arguments at the receiver. If it did happen, running it again would do it twice."];
  return [
    "Effect in doubt",
    h("p", advice),
    facts([["Key", h("code.whole", effect.key)], ["Arguments", block(effect.arguments)], ["Begun", [sent.length > 1 && `${sent.length} times, last on `, when(sent.at(-1))]]]),
    error && drawError(run, error, call),
    actions((act) => (happened ? itHappened(need, send, act) : findings(need, send, act))),
  ];
}

/** Offers no verdict until a person has said what they found. */
function findings(need, send, act) {
  const next = h("");
  const finding = (label, form) => h("label.check", h("input", { type: "radio", name: needKey(need), onchange: () => fill(next, form(need, send, act)) }), label);
  return h(".form", h("fieldset.group", h("legend", "What did you find?"), finding("It happened", itHappened), finding("It did not happen", itDidNot)), next);
}

function itHappened({ call, schema, initial }, send, act) {
  const result = schemaForm(schema, "Its result", initial), signed = signature();
  const record = () => send("resolve", { call, done: result.read(), ...signed.read() });
  return h(".form", result.element, signed.element, buttons(button("primary", "Record it as done", act(record))));
}

/** After either verdict the effect can be sent again, so each needs a reason in writing. */
function itDidNot({ call, halted }, send, act) {
  const signed = signature("How do you know?");
  function decide(verdict) {
    if (!signed.read().comment) throw new Error("Say how you know that it did not happen. If it did, it may now be done twice.");
    return send("resolve", { call, [verdict]: true, ...signed.read() });
  }
  const again = halted !== "cancelled" && button("", "Run it again", act(() => decide("retry")));
  return h(".form", signed.element, buttons(again, button("", "Fail it", act(() => decide("fail")))));
}

/** Draws `text`, and marks the part that differs from `other`. */
function markDifference(text, other) {
  const [own, theirs] = [text, other].map((one) => one.split(/\b/));
  let start = 0, end = 0;
  while (start < own.length && own[start] === theirs[start]) start++;
  while (start + end < Math.min(own.length, theirs.length) && own.at(-1 - end) === theirs.at(-1 - end)) end++;
  const part = (from, to) => own.slice(from, to).join("");
  return h("pre", part(0, start), h("mark", part(start, own.length - end)), part(own.length - end));
}

function divergence({ recorded, asked, compared, why }, send) {
  const [was, now] = [recorded, asked].map((call, n) => `${call.name}(${compared ? JSON.stringify(compared[n], null, 2) : call.arguments})`);
  // If both calls pay, accepting pays twice, so one click must not do it.
  const checked = h("input", { type: "checkbox" });
  function accept() {
    if (!checked.checked) throw new Error("First check that the new call repeats nothing that must happen only once, and tick the box.");
    return send("resume", { accept: true });
  }
  const controls = (act) => buttons(button("", "Accept the change", act(accept)), button("", "The old code is back: resume", act(() => send("resume"))));
  return [
    "Divergence",
    h("p", why),
    h("p", "If you accept, the new call runs as well."),
    h(".pair", h("", h("h4", "Recorded"), markDifference(was, now)), h("", h("h4", "Asked for now"), markDifference(now, was))),
    was === now && h("p.muted", "They differ in a part that is not stored, or in where the task makes them."),
    actions((act) => h(".form", h("label.check", checked, "It is safe for both calls to happen"), controls(act))),
  ];
}

function budget({ spent }, send) {
  const totals = spent.map(([unit, , used]) => [unit, h("input", { type: "number", min: 0, step: "any", required: true, value: 2 * used || 1 }), used]);
  function total([unit, input, used]) {
    if (input.valueAsNumber > used) return [unit, input.valueAsNumber];
    throw new Error(`A budget is a total, so it must be more than the ${amount(unit, used)} already spent.`);
  }
  const raise = () => send("resume", { budget: Object.fromEntries(totals.map(total)) });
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

/** A limit that an ancestor owns. That run may be done, or busy, and so have no card of its own. */
function inherited({ reason, owner }, send) {
  const body = h(".form"), look = () => get(`${runPath(owner)}/timeline`, { limit: 0 });
  const terms = ({ state }) => JSON.stringify([state.budget.limit, state.deadline, isStopped(state) && state.status]);
  function draw(shown, ...said) {
    // A busy owner's mark changes all the time, so what counts is whether its limits or its stop have.
    async function lift(verb, limits) {
      const now = await look();
      if (terms(now) !== terms(shown)) return draw(now, problem(new Error(`${owner} has changed since you saw it, so nothing was done.`)));
      await send(verb, limits, { run: owner, seen: now.seen.resume });
    }
    const limit = limitReached(reason, shown.state);
    const content = limit ? CARDS[limit.kind](limit, lift) : parked({ why: "That has been raised since." }, send);
    fill(body, content.slice(1), limit && isStopped(shown.state) && h("p.muted", `${owner} is ${shown.state.status}, and is resumed too.`), said);
  }
  const load = () => look().then(draw, (error) => fill(body, problem(error), buttons(button("", "Try again", load))));
  load();
  const whose = h("p", `The ${reason} is that of `, h("a", { href: linkTo(owner) }, owner), ", and covers all of its descendants.");
  return [reason === "budget" ? "Budget reached" : "Deadline passed", whose, body];
}

const isStopped = ({ status }) => ["paused", "failed"].includes(status);

const parked = ({ why, next }, send) => [
  "Parked",
  h("p", why),
  next && block(next),
  actions((act) => button("", "Resume", act(() => send("resume")))),
];

const failure = (need, send) => ["Failed", ...parked(need, send).slice(1)];

const blocked = ({ why, blocker }) => ["Parked", h("p", why, " ", h("a", { href: linkTo(blocker) }, `Open ${blocker}`))];

const unreadable = ({ why }) => ["Cannot be read", h("p", why)];

const CARDS = { approval, question, signal, doubt, divergence, budget, deadline, inherited, parked, failure, blocked, unreadable };
