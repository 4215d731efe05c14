// One run: how it stands, its timeline, and the checkpoint that is chosen.

import { get, numeric, poll, post, runPath } from "./api.js";
import { checkpointPanel } from "./checkpoint.js";
import { h, settle, show } from "./dom.js";
import { drawFailure } from "./failure.js";
import { needsOf, showNeeds } from "./needs.js";
import { actions, amount, block, button, bytes, chip, duration, empty, labelTexts, linkTo, listOf, modal, number, plural, statusOf, when, words } from "./parts.js";
import { runTable } from "./runs.js";
import { timelinePanel } from "./timeline.js";

const CHILDREN = 4;
const ENDED = ["done", "cancelled"];

export function runPage(signal, id) {
  const head = h(""), notice = h(""), needs = h(".needs"), figures = h(""), services = h(""), counts = h("");
  const timeline = timelinePanel(id, () => (split.hidden = false)), checkpoint = checkpointPanel(id), children = runTable("Children");
  const split = h(".split", { hidden: true }, timeline.element, checkpoint.element);
  let firstUid;

  async function look() {
    const found = await timeline.read();
    if (!found) return;
    const { state } = found, [uid] = found.seen.resume.split("."), before = firstUid && head.firstChild;
    if ((firstUid ??= uid) !== uid) return location.reload(); // Another run has taken its ID.
    split.hidden = false;
    show(head, headOf(found), drawHead);
    if (before && before !== head.firstChild) settle(head.querySelector(".writes"));
    show(notice, noticeOf(found), drawNotice);
    showNeeds(needs, needsOf(found));
    show(figures, figuresOf(found), drawFigures);
    show(services, state.services.length > 0 && { services: state.services, isUp: state.status === "running" && !found.abandoned }, drawServices);
    checkpoint.update(state);
  }

  async function lookAtChildren() {
    const pages = await Promise.all([true, false].map((needs_person) => get("runs", { parent: id, needs_person, limit: CHILDREN + 1 })));
    const runs = pages.flatMap((page) => page.runs);
    show(counts, runs.length > 0 && (await get(`${runPath(id)}/children`)), (found) => drawChildCounts(id, found));
    children.update(runs.slice(0, CHILDREN), runs.length > CHILDREN && ["All children", listOf({ parent: id })]);
  }

  function refused(error) {
    if (![400, 404, 500].includes(error.status)) return;
    split.hidden = true;
    for (const part of [notice, needs, figures, services]) show(part, null);
    show(head, error.message, (why) => empty("This run cannot be shown", why));
  }

  function visit(params) {
    const at = /^\d+$/.test(params.get("at")) ? Number(params.get("at")) : null;
    timeline.choose(at);
    checkpoint.choose(at, params.get("tab"));
  }

  show(head, id, () => h(".heading", h(".title", h("h1.mono", id), h("p.muted", "Reading its state…"))));
  poll(signal, 500, look, refused);
  poll(signal, 2000, lookAtChildren);
  return { visit, element: h(".wide", head, notice, needs, figures, services, children.element, counts, split) };
}

/** How many children have each status, as links to the lists of them. */
function drawChildCounts(id, counts) {
  const links = Object.entries(counts).map(([status, count]) => h("a", { href: listOf({ parent: id, status }) }, chip(status, `${number(count)} ${status}`)));
  return links.length > 0 ? h("p.child-counts", h("span.muted", "In all"), links) : h("");
}

function headOf({ state, abandoned, questions, doubts, seen, requested }) {
  const { id, task, parent, goal, status, reason } = state;
  const resume = ["paused", "failed"].includes(status) && seen.resume;
  const needs_person = questions.length + doubts.length > 0;
  return { id, task, parent, goal, status, reason, abandoned, resume, needs_person, requested, settings: settingsOf(state) };
}

const settingsOf = ({ labels, priority, sandbox, image, ram }) => ({
  labels: labelTexts(labels),
  others: [priority && `priority ${priority}`, sandbox && `sandbox: ${sandbox}`, image && `image: ${image}`, ram && `memory saved at each ${ram}`].filter(Boolean),
});

const drawSettings = ({ labels, others }) =>
  labels.length + others.length > 0 &&
  h("p.settings", labels.map((label) => h("a.chip.mono", { href: listOf({ label }) }, label)), others.map((text) => chip("", text)));

const REQUESTS = { pause: "pause requested", cancel: "cancel requested" };

function drawHead(run) {
  const send = (verb, seen) => post(`${runPath(run.id)}/${verb}`, {}, seen);
  const controls = (act) => [
    ["queued", "running", "waiting"].includes(run.status) && !run.requested.includes("pause") && button("", "Pause", act(() => send("pause"))),
    run.resume && button("primary", "Resume", act(() => send("resume", run.resume))),
    !ENDED.includes(run.status) && button("", "Cancel…", () => confirmCancel(run.id, send)),
  ];
  const parent = run.parent && [" · child of ", h("a", { href: linkTo(run.parent) }, run.parent)];
  const status = h("span", { role: "status" }, statusOf(run), run.requested.map((verb) => [" ", h("span.chip.warn", REQUESTS[verb])]));
  const about = h("p.muted", h("span.mono", run.task), parent, run.goal && ` · ${run.goal}`);
  const title = h(".title", h(".line", h("h1.mono", run.id), status), about, drawSettings(run.settings));
  return h(".heading", title, actions(controls));
}

function confirmCancel(id, send) {
  const dialog = modal(
    `Cancel ${id}?`,
    h("p", "Its children are cancelled too. Its files and ledger are kept."),
    actions((act) => [
      button("", "Keep it", () => dialog.close()),
      button("danger", "Cancel the run", act(() => send("cancel").then(() => dialog.close()))),
    ]),
  );
}

function noticeOf({ state, abandoned, questions }) {
  const { status, next, error, result, wake_at, held_by } = state;
  if (status === "failed") return { failure: { id: state.id, error, next } };
  if (status === "done") return result !== null && { tone: "good", title: "Result", text: result };
  if (abandoned) return { tone: "bad", title: "Its worker has gone. Any worker that has the task goes on from the last checkpoint.", text: next };
  if (held_by && ["queued", "waiting"].includes(status)) return { tone: "warn", title: `It waits for room under the limit ${held_by}.` };
  if (status === "queued" && wake_at && Date.parse(wake_at) > Date.now()) return { tone: "", title: `It starts at ${when(wake_at)}.` };
  if (status === "queued" && next) return { tone: "", title: "No worker that has this task is up. To run it:", text: next };
  return status === "waiting" && wake_at && !questions.length && { tone: "", title: `It waits until ${when(wake_at)}, and holds no worker.` };
}

const drawNotice = ({ failure, tone, title, text }) =>
  failure ? drawFailure(failure) : h(`.card.notice.${tone}`, h("h3", title), text != null && block(text));

function figuresOf({ state, calls }) {
  const { checkpoint, recoveries, workspace, budget, current_step, values, status, generation } = state;
  const redone = recoveries.reduce((sum, recovery) => sum + recovery.redone_s, 0);
  const now = status === "running" && (typeof values.phase === "string" ? values.phase : current_step);
  return { checkpoint, calls, now, recoveries: recoveries.length, redone, workspace, budget, afresh: generation > 0 };
}

const figure = (name, value, detail) => h(".figure", h("dt", name), h("dd", h("strong", value), h(".muted", detail)));

function drawFigures({ checkpoint, calls, now, recoveries, redone, workspace, budget, afresh }) {
  const since = afresh && " since it started afresh"; // `continue_with` begins both counts again.
  return h("dl.card.figures",
    figure("Checkpoint", number(checkpoint), now ? `now: ${now}` : [plural(calls, "call"), since]),
    figure("Recoveries", number(recoveries), [recoveries ? `${duration(redone)} of work redone` : "never interrupted", since]),
    figure("Files", number(workspace.files), bytes(workspace.bytes)),
    unitsOf(budget).map((unit) => spending(unit, numeric(budget.spent[unit] ?? 0), numeric(budget.limit[unit]))));
}

/** Every unit that is limited or was charged, with dollars first. */
const unitsOf = ({ limit, spent }) => Object.keys({ ...limit, ...spent }).sort((a, b) => (b === "usd") - (a === "usd") || a.localeCompare(b));

const drawServices = ({ services, isUp }) =>
  h("section.card.services", { "aria-label": "Services" },
    h("h3", "Services"),
    h("ul.plain", services.map(({ name, port, command }) => h("li", h("strong.mono", name), port && chip("", `port ${port}`), h("code", command)))),
    !isUp && h("p.muted", "They have processes only while a worker executes the run."));

function spending(unit, spent, limit) {
  const value = unit === "usd" ? amount(unit, spent) : number(spent), name = unit === "usd" ? "Spent" : words(unit);
  if (Number.isNaN(limit)) return figure(name, value, "no budget");
  const bar = h("progress", { max: limit || 1, value: limit ? spent : 1, "aria-label": `${name} against the budget` });
  bar.classList.toggle("near", spent >= 0.8 * limit);
  return figure(name, [value, h("small", ` of ${unit === "usd" ? amount(unit, limit) : number(limit)}`)], bar);
}
