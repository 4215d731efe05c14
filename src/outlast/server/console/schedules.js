// The schedules that workers have declared, with their last run and next time.

import { get, newKey, post } from "./api.js";
import { cardsPage } from "./cards_page.js";
import { h } from "./dom.js";
import { actions, button, chip, facts, linkTo, listOf, modal, number, plural, statusOf, when } from "./parts.js";

export const schedulesPage = (signal) =>
  cardsPage(signal, {
    title: "Schedules",
    declaredWith: "outlast.schedule",
    read: () => get("schedules"),
    keyOf: (schedule) => schedule.id,
    draw: drawSchedule,
  });

const steer = (id, verb, body) => post(`schedules/${encodeURIComponent(id)}/${verb}`, body);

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
  const key = newKey(); // A second press, after a lost reply, starts no second run.
  const trigger = async () => {
    const { last_run: run } = await steer(id, "trigger", { key });
    dialog.close();
    location.assign(linkTo(run.id));
  };
  const controls = actions((act) => [button("", "Cancel", () => dialog.close()), button("primary", "Run now", act(trigger))]);
  const dialog = modal(`Run ${id} now?`, h("p", `This starts one more run of ${task}, with its effects. The next tick still comes.`), controls);
}
