// The list of runs, with those that need attention first.

import { get, poll } from "./api.js";
import { h, show, sync } from "./dom.js";
import { ago, drawLinks, empty, labelTexts, linkTo, listOf, number, pageLinks, problem, statusOf } from "./parts.js";

const PAGE = 50, FIRST = 10;
const STATUSES = ["queued", "running", "waiting", "paused", "parked", "done", "failed", "cancelled"];

export function runTable(title) {
  const rows = h("tbody");
  const heads = ["Run", "Task", "Status", "Checkpoint", "Updated"].map((name) => h("th", { scope: "col" }, name));
  const more = h("");
  const element = h("section", { hidden: true }, h("h2", title), h(".card", h("table.runs", { "aria-label": title }, h("thead", h("tr", heads)), rows)), more);
  function update(runs, ...links) {
    element.hidden = !runs.length;
    sync(rows, runs.map((run) => ({ ...run, updated_at: ago(run.updated_at) })), (run) => run.id, drawRun);
    show(more, links.some(Boolean) && links, drawLinks);
  }
  return { element, update };
}

const describe = ({ task, labels }) => [task, ...labelTexts(labels)].join(" · ");

const drawRun = (run) =>
  h("tr",
    h("td.id", h("a", { href: linkTo(run.id) }, run.id)),
    h("td.task", { title: describe(run) }, describe(run)),
    h("td.status", statusOf(run)),
    h("td.number", number(run.checkpoint)),
    h("td.updated", run.updated_at));

export function runsPage(signal) {
  let parent = null, looking = null;
  const needy = runTable("Need attention"), rest = runTable("Newest first"), nothing = h("");
  const box = (name, placeholder, list) => h("input", { type: "search", placeholder, list, "aria-label": name, oninput: refilter });
  const options = [h("option", { value: "" }, "Any status"), STATUSES.map((status) => h("option", status))];
  const controls = {
    search: box("Search IDs", "Search IDs"),
    task: box("Task", "Task", "tasks"),
    label: box("Label", "label=value"),
    status: h("select", { "aria-label": "Status", onchange: refilter }, options),
  };
  const tasks = h("datalist", { id: "tasks" });
  get("server").then((server) => tasks.append(...server.tasks.map((value) => h("option", { value }))), () => {});

  function refilter() {
    const typed = Object.entries(controls).map(([name, control]) => [name, control.value.trim()]);
    location.replace(listOf({ parent, ...Object.fromEntries(typed) }));
  }

  async function look(params, left) {
    const asked = Object.fromEntries([...Object.keys(controls), "parent", "before"].map((name) => [name, params.get(name)?.trim()]));
    const [first, page] = await Promise.all([
      asked.before ? { runs: [] } : get("runs", { ...asked, needs_attention: true, limit: FIRST }),
      get("runs", { ...asked, limit: PAGE }),
    ]);
    if (left.aborted) return;
    const above = new Set(first.runs.map((run) => run.id));
    needy.update(first.runs, first.next && ["See them all in the inbox", "#/inbox"]);
    rest.update(page.runs.filter((run) => !above.has(run.id)), ...pageLinks("/", params, page.next, "runs"));
    show(nothing, !page.runs.length && [Object.values(asked).some(Boolean)], drawNothing);
  }

  /** Rows that were found by another filter must not pass for this one's. */
  function refused(error, left) {
    if (left.aborted || error.status < 400 || error.status >= 500) return;
    for (const table of [needy, rest]) table.update([]);
    show(nothing, { message: error.message }, problem);
  }

  function visit(params) {
    parent = params.get("parent");
    for (const [name, control] of Object.entries(controls)) {
      if (control.value.trim() !== (params.get(name) ?? "")) control.value = params.get(name) ?? "";
    }
    looking?.abort();
    looking = new AbortController();
    const left = AbortSignal.any([signal, looking.signal]);
    poll(left, 1000, () => look(params, left), (error) => refused(error, left));
  }

  const heading = h(".heading", h("h1", "Runs"), h(".filters", Object.values(controls), tasks));
  return { visit, element: h(".narrow", heading, needy.element, rest.element, nothing) };
}

const drawNothing = ([filtered]) =>
  filtered
    ? empty("No run matches", h("a", { href: "#/" }, "Show all runs"))
    : empty("No runs yet", "Start one with ", h("code", "outlast run app.py:task --id ID --detach"), ", and it appears here.");
