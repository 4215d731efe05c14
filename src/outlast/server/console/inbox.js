// Everything that waits for a person, across runs.

import { get, poll, runPath } from "./api.js";
import { h, show } from "./dom.js";
import { failureOf, needsOf, showNeeds } from "./needs.js";
import { drawLinks, empty, pageLinks } from "./parts.js";

const PAGE = 20;

export function inboxPage(signal) {
  const cards = h(".needs"), foot = h("");
  let known = new Map(), params = null;

  async function needsIn(run) {
    const version = `${run.updated_at} ${run.status}`, old = known.get(run.id);
    if (old?.version === version) return [run.id, old];
    const timeline = await get(`${runPath(run.id)}/timeline`, { limit: 0 });
    return [run.id, { version, needs: [...needsOf(timeline), ...failureOf(timeline)] }];
  }

  async function look() {
    const asked = params, before = asked.get("before");
    const page = await get("runs", { needs_attention: true, limit: PAGE, before });
    if (before && !page.runs.length) return location.replace("#/inbox");
    const found = await Promise.allSettled(page.runs.map(needsIn));
    known = new Map(found.map((one, n) => one.value ?? unreadable(page.runs[n], one.reason)));
    const needs = [...known.values()].reverse().flatMap(({ needs }) => needs.filter((need) => need.kind !== "signal"));
    showNeeds(cards, needs, { named: true });
    show(foot, { none: !needs.length, links: pageLinks("/inbox", asked, page.next, "requests") }, drawFoot);
  }

  queueMicrotask(() => poll(signal, 1000, look)); // After the first visit.
  const element = h(".narrow", h(".heading", h("h1", "Inbox")), cards, foot);
  return { element, visit: (given) => (params = given) };
}

const unreadable = (run, error) => [run.id, { needs: [{ kind: "unreadable", run: run.id, why: error.message }] }];

function drawFoot({ none, links }) {
  if (links.length) return drawLinks(links);
  return none ? empty("Nothing needs you", "Approvals, questions, and parked or failed runs appear here.") : h("");
}
