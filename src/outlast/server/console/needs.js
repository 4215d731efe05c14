// What a run needs from a person, each as a card with the means to answer.

import { get, newKey, numeric, post, runPath } from "./api.js";
import { drawNotice, noticeFor } from "./decided.js";
import { fill, h, settle, sync } from "./dom.js";
import { drawError } from "./failure.js";
import { schemaForm, takesAnything } from "./forms.js";
import { actions, amount, block, button, facts, field, linkTo, problem, when } from "./parts.js";

const NAME = "outlast.name";
const MOST_NOTICES = 5; // Besides those of refusals, which stay until they are dismissed.

const needKey = (need) => JSON.stringify([need.run, need.kind, need.call]);
const needVersion = (need) => `${needKey(need)} ${need.seen}`;

/** But for `seq`, each holds only what its card shows, so that it is not redrawn while someone types. */
export function needsOf(timeline) {
  const { state, questions, seen } = timeline, pending = new Map(state.pending.map((call) => [call.call, call]));
  const takes = (call) => ({ call, schema: pending.get(call)?.schema, misfit: pending.get(call)?.misfit });
  const asked = questions.map(({ call, text, is_approval }) => {
    const { wake_at, signal } = pending.get(call) ?? {};
    return { kind: is_approval ? "approval" : "question", ...takes(call), text, signal, until: wake_at, seen: seen[call] };
  });
  const doubts = timeline.doubts.map(({ effect, sent, error, result_schema: schema }) => {
    return { kind: "doubt", ...takes(effect.call), schema, effect, sent, error, seen: seen[effect.call] };
  });
  const signals = state.pending
    .filter(({ call, signal }) => signal && state.status === "waiting" && !asked.some((need) => need.call === call))
    .map(({ call, signal }) => ({ kind: "signal", ...takes(call), signal, seen: seen[`signal ${signal}`] }));
  const stopped = state.status === "parked" && !doubts.length ? [{ ...parkedNeed(timeline), seen: seen.resume }] : [];
  const halted = ["paused", "cancelled"].includes(state.status) && state.status;
  return [...doubts, ...stopped, ...asked, ...signals].map((need) => ({ ...need, run: state.id, seq: state.seq, halted }));
}

export const failureOf = ({ state: { id, status, error, next }, seen }) =>
  status === "failed" ? [{ kind: "failure", run: id, why: `${error.type}: ${error.message}`, next, seen: seen.resume }] : [];

function parkedNeed({ state, why, blocker, compared }) {
  const { id, reason, divergence, next } = state;
  if (blocker && id.startsWith(`${blocker}/`)) return { kind: "inherited", reason, owner: blocker };
  if (blocker) return { kind: "blocked", why, blocker };
  if (divergence) return { kind: "divergence", ...divergence, compared, why };
  return limitReached(reason, state) ?? { kind: "parked", why, next };
}

function limitReached(reason, { budget, deadline }) {
  const totals = Object.entries(budget.limit).map(([unit, limit]) => [unit, numeric(limit), numeric(budget.spent[unit] ?? 0)]);
  const spent = totals.filter(([, limit, used]) => used >= limit);
  if (reason === "budget" && spent.length) return { kind: "budget", spent };
  return reason === "deadline" && deadline ? { kind: "deadline", deadline } : null;
}

const boards = new WeakMap();

export function showNeeds(parent, needs, { named } = {}) {
  if (!boards.has(parent)) boards.set(parent, board(parent, named));
  boards.get(parent)(needs);
}

/** Keeps the cards in `parent`, below a notice for each that has gone without this page's answer. */
function board(parent, named) {
  const attempts = new Map(), answers = new Map();
  const source = ({ run }) => named && h("a.mono", { href: linkTo(run) }, run);
  let needs = [], notices = [];

  function draw() {
    const before = [...parent.children], cards = needs.map(({ seq, ...need }) => need);
    sync(parent, [...notices, ...cards], (item) => item.key ?? needKey(item), (item) => (item.key ? drawNotice(item, source(item), () => dismiss(item.key)) : drawCard(item)));
    if (before.some((card, place) => card !== parent.children[place])) settle(parent);
  }

  function drawCard(need) {
    function send(verb, body, { run, seen } = need) {
      const attempt = post(`${runPath(run)}/${verb}`, body, seen);
      attempts.set(needVersion(need), attempt);
      answers.set(needKey(need), body?.done);
      return attempt;
    }
    // An answer that only the worker could refuse comes back, to be corrected.
    return drawNeed({ ...need, initial: need.misfit ? answers.get(needKey(need)) : undefined }, send, source(need));
  }

  function dismiss(key) {
    notices = notices.filter((notice) => notice.key !== key);
    draw();
  }

  async function explain(need) {
    const key = needVersion(need), notice = await noticeFor(need, attempts.get(key));
    attempts.delete(key);
    if (!notice) return;
    let others = 0;
    notices = [{ ...notice, key }, ...notices.filter((one) => one.key !== key)].filter((one) => one.refused || ++others <= MOST_NOTICES);
    draw();
    if (notice.refused) parent.firstChild.scrollIntoView({ block: "center" }); // Its card may have been far down.
  }

  return (now) => {
    const staying = new Set(now.map(needVersion));
    needs.filter((need) => !staying.has(needVersion(need))).forEach(explain);
    needs = now;
    draw();
  };
}

function drawNeed(need, send, source) {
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
    h(".pair", h("", h("h4", "Recorded"), against(was, now)), h("", h("h4", "Asked for now"), against(now, was))),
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
