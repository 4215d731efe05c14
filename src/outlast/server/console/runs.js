// The list of runs, with those that need attention first.

import { get, poll, query } from "./api.js";
import { h, show, sync } from "./dom.js";
import { ago, empty, linkTo, number, statusOf } from "./parts.js";

const PAGE = 50, FIRST = 10;
const STATUSES = ["queued", "running", "waiting", "paused", "parked", "done", "failed", "cancelled"];

export function runTable(title) {
  const rows = h("tbody");
  const heads = ["Run", "Task", "Status", "Checkpoint", "Updated"].map((name) => h("th", { scope: "col" }, name));
  const more = h("p.more");
  const element = h("section", { hidden: true }, h("h2", title), h(".card", h("table.runs", { "aria-label": title }, h("thead", h("tr", heads)), rows)), more);
  function update(runs, link) {
    element.hidden = !runs.length;
    sync(rows, runs.map((run) => ({ ...run, updated_at: ago(run.updated_at) })), (run) => run.id, drawRun);
    show(more, link, ([label, href]) => h("a", { href }, label));
  }
  return { element, update };
}

const drawRun = (run) =>
  h("tr",
    h("td.id", h("a", { href: linkTo(run.id) }, run.id)),
    h("td.task", run.task),
    h("td.status", statusOf(run)),
    h("td.number", number(run.checkpoint)),
    h("td.updated", run.updated_at));

export function runsPage(signal) {
  let filter = {}, looking = null;
  const needy = runTable("Need attention"), rest = runTable("Newest first"), nothing = h("");
  const search = h("input", { type: "search", placeholder: "Search IDs", "aria-label": "Search IDs", oninput: refilter });
  const options = [h("option", { value: "" }, "Any status"), STATUSES.map((status) => h("option", status))];
  const status = h("select", { "aria-label": "Status", onchange: refilter }, options);

  function refilter() {
    location.replace(`#/${query({ parent: filter.parent, search: search.value, status: status.value })}`);
  }

  async function look() {
    const asked = filter;
    const [first, page] = await Promise.all([
      asked.before ? { runs: [] } : get("runs", { ...asked, needs_attention: true, limit: FIRST }),
      get("runs", { ...asked, limit: PAGE }),
    ]);
    if (asked !== filter) return;
    const above = new Set(first.runs.map((run) => run.id));
    needy.update(first.runs, first.next && ["See them all in the inbox", "#/inbox"]);
    rest.update(page.runs.filter((run) => !above.has(run.id)), page.next && ["Older runs", `#/${query({ ...asked, before: page.next })}`]);
    show(nothing, !page.runs.length && [Object.values(asked).some(Boolean)], drawNothing);
  }

  function visit(params) {
    filter = Object.fromEntries(["search", "status", "parent", "before"].map((name) => [name, params.get(name)]));
    if (document.activeElement !== search) search.value = filter.search ?? "";
    status.value = filter.status ?? "";
    looking?.abort();
    looking = new AbortController();
    poll(AbortSignal.any([signal, looking.signal]), 1000, look);
  }

  return { visit, element: h(".narrow", h(".heading", h("h1", "Runs"), h(".filters", search, status)), needy.element, rest.element, nothing) };
}

const drawNothing = ([filtered]) =>
  filtered
    ? empty("No run matches", h("a", { href: "#/" }, "Show all runs"))
    : empty("No runs yet", "Start one with ", h("code", "outlast run app.py:task --id ID --detach"), ", and it appears here.");
