// What each row of a timeline says.

import { h, icon } from "./dom.js";
import { amount, chip, clock, duration, linkTo, number, plural, shortName, when, words } from "./parts.js";

const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "full" });
const OUTPUT_LINES = 8;

/** The rows, with the date ahead of each day's first, and a running command's output after it. */
export function itemsOf(rows) {
  const days = rows.map((row) => DATE.format(new Date(row.time)));
  return rows.flatMap(({ output, ...row }, place) => [
    days[place] !== days[place - 1] && { key: `day ${row.seq}`, day: days[place] },
    { key: row.seq, row },
    output && { key: `output ${row.seq}`, output },
  ]).filter(Boolean);
}

export function drawItem(id, { day, row, output }) {
  if (row) return drawRow(id, row);
  if (day) return h("li.day", day);
  return h("li.output", h("pre", { "aria-label": "Output so far" }, output.trimEnd().split("\n").slice(-OUTPUT_LINES).join("\n")));
}

function drawRow(id, row) {
  const { title, detail, picture } = row.call ? callWords(row) : runWords(row);
  const text = h(".text", { style: { paddingLeft: `${Math.min(row.depth, 4)}rem` } }, h(".line", title), detail && h(".detail", detail), decision(row.details));
  const parts = [h(".mark", row.checkpoint), h(".node", icon(picture)), text, h(".side", clock(row.time), h("", measures(row)))];
  const link = { href: linkTo(id, { at: row.checkpoint }), "data-checkpoint": row.checkpoint, tabindex: -1 };
  const classes = [row.kind, row.details.cause, row.status, row.left_behind && "left", !row.call && "turn"].filter(Boolean);
  return h(`li.is-${classes.join(".is-")}`, { "data-seq": row.seq }, row.checkpoint === null ? h(".row", parts) : h("a.row", link, parts));
}

const decision = ({ by, comment }) => (by || comment) && h(".decision", by && `Decided by ${by}`, by && comment && ": ", comment);

/** Dollars, or without those, whatever else was charged. */
const costOf = (spent) => (spent.usd ? amount("usd", spent.usd) : Object.entries(spent).map((total) => amount(...total)).join(", "));

const measures = ({ seconds, spent }) =>
  [costOf(spent), seconds !== null && duration(seconds)].filter(Boolean).join(" · ");

function callWords(row) {
  const { wait } = row.details, answer = { true: "Granted", false: "Denied" }[row.outcome];
  const title = [
    h("strong.mono", shortName(row.name)),
    row.kind !== "model" && h("span.arguments", wait?.question ?? row.arguments),
    row.attempts > 1 && chip("retrying", plural(row.attempts, "attempt")),
    row.status === "held" ? chip("held", `held by ${row.details.limit}`) : !["done", "open"].includes(row.status) && chip(row.status),
    row.left_behind && row.kind === "effect" && row.status === "done" && chip("in_doubt", "not taken back"),
  ];
  const rolledBack = row.kind === "workspace" && ["interrupted", "cancelled"].includes(row.status);
  const detail = (wait?.question !== undefined && answer) || row.outcome || (rolledBack && "None of its edits are kept.");
  const how = row.details.sent === false && (row.details.verdict ? "Settled by a person. " : "Already done, so not sent again. ");
  return { title, detail: how ? [how, detail] : detail, picture: row.kind };
}

const STOPS = { crash: "The worker crashed", lease_expired: "The worker went silent", drain: "The worker handed it on" };

function recovered({ checkpoint, restart_delay_s, redone_s, interrupted }) {
  const lost = interrupted.length ? `${interrupted.join(", ")} had run for ${duration(redone_s)}.` : "No call was cut short.";
  return [`Resumed from checkpoint ${number(checkpoint)}`, `After ${duration(restart_delay_s)}. ${lost}`];
}

const limitsIn = ({ budget = {}, deadline }) =>
  [...Object.entries(budget).map((total) => amount(...total)), deadline && `until ${when(1000 * deadline)}`].filter(Boolean).join(", ");

const TURNS = {
  created: (row) => ["Created", row.outcome === "{}" ? "" : row.outcome],
  began: () => ["A worker began it"],
  stopped: ({ details }) => [STOPS[details.cause]],
  recovered: ({ details }) => recovered(details.recovery),
  rewound: ({ details: { to, note, fork_of } }) => [`${fork_of ? `Forked from ${fork_of} at` : "Rewound to"} checkpoint ${to}`, note],
  continued: (row) => ["Started afresh", row.outcome],
  signal: (row) => [`Signal: ${row.name}`, row.outcome],
  parked: ({ details }) => [`Parked: ${words(details.reason)}`],
  limits: ({ details }) => ["New limits", limitsIn(details)],
  service: ({ name, details }) => [name ? `Service ${name} ${details.change}` : "The services' memory was not saved", details.message],
  files: ({ name }) => ["Files saved", name],
  memory: () => ["The services' memory was saved"],
  cancelling: () => ["Asked to cancel"],
  paused: () => ["Paused"],
  done: (row) => ["Done", row.outcome],
  failed: ({ details }) => ["Failed", `${details.error.type}: ${details.error.message}`],
  cancelled: ({ details }) => ["Cancelled", details.error.message],
};

function runWords(row) {
  const [title, detail] = TURNS[row.kind]?.(row) ?? [words(row.kind)];
  return { title: h("strong", title), detail, picture: { rewound: "undo", cancelled: "failed" }[row.kind] ?? row.kind };
}
