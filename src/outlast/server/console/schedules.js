// The schedules that workers have declared, with their last run and next time.

import { get, poll, post } from "./api.js";
import { h, show, sync } from "./dom.js";
import { actions, button, chip, empty, facts, linkTo, listOf, modal, number, plural, problem, statusOf, when } from "./parts.js";

export function schedulesPage(signal) {
  const cards = h(".cards"), foot = h("");
  async function look() {
    const schedules = await get("schedules");
    sync(cards, schedules, (schedule) => schedule.id, drawSchedule);
    show(foot, !schedules.length, () => empty("No schedules", "Declare one with ", h("code", "outlast.schedule"), ", and start a worker."));
  }
  poll(signal, 1000, look, (error) => error.status && show(foot, { message: error.message }, problem));
  return { element: h(".narrow", h(".heading", h("h1", "Schedules")), cards, foot) };
}

const steer = (id, verb) => post(`schedules/${encodeURIComponent(id)}/${verb}`);

function drawSchedule({ id, task, cron, every, timezone, paused, queued, last_run: last, next_at: next }) {
  const controls = actions((act) => [
    button("", paused ? "Resume" : "Pause", act(() => steer(id, paused ? "resume" : "pause"))),
    button("", "Run now…", () => confirmTrigger(id, task)),
  ]);
  return h("article.card", { "aria-label": id },
    h("header", h("h2", id), paused && chip("paused"), controls),
    facts([
      ["Task", task],
      ["When", cron ? [h("code", cron), ` in ${timezone}`] : `Every ${plural(every, "second")}`],
      ["Next", paused ? "Not while it is paused" : next && `${when(next)}, your time`],
      ["Queued", queued > 0 && `${number(queued)} behind the last run`],
      ["Last run", last ? [h("a", { href: linkTo(last.id) }, when(last.created_at)), " ", statusOf(last)] : "None yet"],
    ]),
    h("p", h("a", { href: listOf({ label: `schedule=${id}` }) }, "All its runs")));
}

function confirmTrigger(id, task) {
  const trigger = async () => {
    const { last_run: run } = await steer(id, "trigger");
    dialog.close();
    location.assign(linkTo(run.id));
  };
  const controls = actions((act) => [button("", "Cancel", () => dialog.close()), button("primary", "Run now", act(trigger))]);
  const dialog = modal(`Run ${id} now?`, h("p", `This starts one more run of ${task}, with its effects. The next tick still comes.`), controls);
}
