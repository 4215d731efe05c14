// Rewind and fork, each after a preview of what changes and what cannot.

import { get, post, runPath } from "./api.js";
import { fill, h } from "./dom.js";
import { fileChanges } from "./files.js";
import { actions, block, button, chip, field, linkTo, modal, number, problem } from "./parts.js";

export function offerRewind(id, checkpoint) {
  const note = h("input", { placeholder: "What to do differently" }), undo = h("input", { type: "checkbox" });
  offer(id, checkpoint, {
    title: `Rewind to checkpoint ${number(checkpoint)}`,
    about: "Calls and files go back together, and the run goes on from there. Signals that it has read since come back. The branch that it leaves is kept.",
    verb: "Rewind",
    fields: (preview) => [
      preview.undo.length > 0 && h("label.check", undo, "Run the undo hooks first, newest first"),
      field("A note for the task (optional)", note),
    ],
    async carryOut(seen) {
      await post(`${runPath(id)}/rewind`, { checkpoint, note: note.value || null, undo: undo.checked }, seen);
      return id;
    },
  });
}

export function offerFork(id, checkpoint) {
  const name = h("input.mono", { value: `${id}-fork`, required: true });
  offer(id, checkpoint, {
    title: `Fork at checkpoint ${number(checkpoint)}`,
    about: "A new run goes on from there, with a copy of the whole ledger, its descendants' too. This run stays as it is.",
    verb: "Fork",
    fields: ({ fork_warning }) => [fork_warning && h("p.card.notice.warn", { role: "note" }, fork_warning), field("The new run's ID", name)],
    carryOut: async (seen) => (await post(`${runPath(id)}/fork`, { checkpoint, id: name.value }, seen)).id,
  });
}

async function offer(id, checkpoint, { title, about, verb, fields, carryOut }) {
  const body = h("", h("p.muted", "Working out what would change…")), dialog = modal(title, h("p.muted", about), body);
  const close = () => button("", "Close", () => dialog.close());
  async function confirm(seen) {
    location.hash = linkTo(await carryOut(seen));
    dialog.close();
  }
  try {
    const preview = await get(`${runPath(id)}/preview`, { checkpoint });
    const controls = (act) => [close(), button("primary", verb, act(() => confirm(preview.seen)))];
    fill(body, drawPreview(preview, verb), fields(preview), actions(controls));
  } catch (error) {
    fill(body, problem(error), close());
  }
  body.querySelector("input:not([type=checkbox]), button").focus({ preventScroll: true });
}

function drawPreview({ files, effects, commands, undo }, verb) {
  const none = h("p.muted", "None.");
  const effect = (one) =>
    h("li.stacked", h("", h("code", one.name), " ", chip(one.status), " ", one.child && h("span.muted", `in ${one.child}`), verb === "Rewind" && !one.child && undo.includes(one.call) && chip("", "has an undo hook")), block(JSON.stringify(one.arguments)));
  return [
    h("h3", verb === "Fork" ? "Files that will differ" : "Files that will change"),
    files.length ? fileChanges(files) : none,
    h("h3", "Effects that will not be taken back"),
    effects.length ? h("ul.plain", effects.map(effect)) : none,
    commands.length > 0 && [h("h3", "Network commands that have run"), commands.map(block)],
  ];
}
