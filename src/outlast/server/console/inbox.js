// Everything that waits for a person, across runs.

import { get, poll, runPath } from "./api.js";
import { h, show } from "./dom.js";
import { failureOf, needsOf, showNeeds } from "./needs.js";
import { empty } from "./parts.js";

const PAGE = 20;

export function inboxPage(signal) {
  const cards = h(".needs"), foot = h("");
  let known = new Map(), before = null;

  async function needsIn(run) {
    const version = `${run.updated_at} ${run.status}`, old = known.get(run.id);
    if (old?.version === version) return [run.id, old];
    const timeline = await get(`${runPath(run.id)}/timeline`, { limit: 0 });
    return [run.id, { version, needs: [...needsOf(timeline), ...failureOf(timeline)] }];
  }

  async function look() {
    const page = await get("runs", { needs_attention: true, limit: PAGE, before });
    if (before && !page.runs.length) return location.replace("#/inbox");
    const found = await Promise.allSettled(page.runs.map(needsIn));
    known = new Map(found.map((one, n) => one.value ?? unreadable(page.runs[n], one.reason)));
    const needs = [...known.values()].reverse().flatMap(({ needs }) => needs.filter((need) => need.kind !== "signal"));
    showNeeds(cards, needs, { named: true });
    show(foot, { none: !needs.length, next: page.next }, drawFoot);
  }

  queueMicrotask(() => poll(signal, 1000, look)); // After the first visit.
  const element = h(".narrow", h(".heading", h("h1", "Inbox")), cards, foot);
  return { element, visit: (params) => (before = params.get("before")) };
}

const unreadable = (run, error) => [run.id, { needs: [{ kind: "unreadable", run: run.id, why: error.message }] }];

function drawFoot({ none, next }) {
  if (next) return h("p.more", h("a", { href: `#/inbox?before=${next}` }, "Older requests"));
  return none ? empty("Nothing needs you", "Approvals, questions, and parked or failed runs appear here.") : h("");
}
