// One checkpoint: what its call changed, and the conversation, state and files as they then were.

import { get, runPath } from "./api.js";
import { fill, h, icon, show } from "./dom.js";
import { drawFiles, drawPatch } from "./files.js";
import { block, button, chip, empty, facts, linkTo, number, problem, words } from "./parts.js";
import { offerFork, offerRewind } from "./rewind.js";

const TABS = { Changes: changes, Conversation: conversation, State: state, Files: drawFiles };
const LAST_MESSAGES = 100, FOLLOW_MS = 2000;

export function checkpointPanel(id) {
  let latest = null, chosen = null, tab = "Changes", shown = null, loading = false;
  const head = h("header"), body = h(".scroller.padded", { role: "tabpanel", tabindex: 0 });
  const tabs = Object.keys(TABS).map((name) => h("button", { role: "tab", onclick: () => go(chosen, name) }, name));
  const element = h("section.card.panel.checkpoint", { "aria-label": "Checkpoint" }, head, h(".tabs", { role: "tablist", onkeydown }, tabs), body);
  const go = (at, name = tab) => location.replace(linkTo(id, { at, tab: name }));

  function onkeydown(event) {
    const next = tabs[tabs.indexOf(event.target) + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    next?.focus();
    next?.click();
  }

  function drawHead({ at, follows }) {
    const step = (label, picture, to) => h("a.quiet", { "aria-label": label, title: label, href: linkTo(id, { at: to }) }, icon(picture));
    return h(".bar",
      h("h2", `Checkpoint ${number(at)}`),
      at > 0 && step("Previous checkpoint", "back", at - 1),
      follows ? chip("", "latest") : step("Next checkpoint", "step", at < latest ? at + 1 : null),
      h(".writes.actions", button("", "Rewind…", () => offerRewind(id, at)), button("", "Fork…", () => offerFork(id, at))),
      h("a.quiet.close", { "aria-label": "Back to the timeline", href: linkTo(id) }, icon("failed")));
  }

  /** One read at a time. While it follows a busy run, it rests in between. */
  async function load() {
    if (latest === null) return;
    const at = chosen ?? latest, wanted = `${at} ${tab}`;
    show(head, { at, follows: chosen === null, last: at === latest }, drawHead);
    if (loading || wanted === shown || !element.isConnected) return;
    loading = true;
    const content = await TABS[tab](id, at).catch((error) => [problem(error), button("", "Try again", reload)]);
    [shown, loading] = [wanted, false];
    fill(body, content).scrollTop = wanted.endsWith("Conversation") ? body.scrollHeight : 0;
    if (chosen !== null || !wanted.endsWith(tab)) load();
  }

  const reload = () => ((shown = null), load());
  let timer = null;

  function update(state) {
    const first = latest === null;
    latest = state.checkpoint;
    if (first || state.status !== "running") load();
    timer ??= setTimeout(() => ((timer = null), load()), FOLLOW_MS);
  }

  function choose(at, name) {
    [chosen, tab] = [at, Object.hasOwn(TABS, name) ? name : tab];
    element.classList.toggle("chosen", at !== null);
    for (const one of tabs) Object.assign(one, { ariaSelected: one.textContent === tab, tabIndex: one.textContent === tab ? 0 : -1 });
    load();
  }

  return { element, update, choose };
}

const section = (title, ...content) => h("section", h("h3", title), content);

async function changes(id, at) {
  if (at === 0) return section("Input", block((await get(runPath(id), { at })).input));
  const ends = { a: at - 1, b: at }, diff = await get(`${runPath(id)}/diff`, ends).catch((error) => withoutFiles(id, at, error));
  const fields = Object.entries(diff.state).filter(([name]) => !["status", "budget"].includes(name));
  const parts = [
    diff.pruned && section("Files", h("p.muted", "Older files have been pruned by ", h("code", "outlast gc --keep"), ", so changes to them cannot be shown.")),
    diff.files.length > 0 && section("Files", await drawPatch(id, ends, diff.files)),
    diff.effects.map((effect) => section("Effect", drawEffect(effect))),
    diff.outputs.slice(-3).map((output) => section(["Result of ", h("code", output.name)], drawResult(output.result))),
    fields.length > 0 && section("Task state", facts(fields.map(([name, { after }]) => [words(name), block(after)]))),
  ].flat().filter(Boolean);
  return parts.length ? parts : empty("No new result, file or effect", "The timeline says how its call ended.");
}

/** A diff is refused once its files are pruned. Results and effects never are. */
async function withoutFiles(id, at, error) {
  if (error.status !== 400) throw error;
  const state = await get(runPath(id), { at }), outputs = state.outputs.filter((output) => output.checkpoint === at);
  const effects = state.effects.filter((effect) => outputs.some((output) => output.call === effect.call));
  return { pruned: true, files: [], state: {}, outputs, effects };
}

const drawEffect = (effect) =>
  facts([["Call", [h("code", effect.name), " ", chip(effect.status)]], ["Key", h("code.whole", effect.key)], ["Arguments", block(effect.arguments)]]);

function drawResult(result) {
  const isTurn = result?.reply?.role === "assistant" && Array.isArray(result.reply.tool_calls) && Array.isArray(result.added);
  return isTurn ? drawMessage(result.reply) : block(result);
}

async function conversation(id, at) {
  const messages = await get(`${runPath(id)}/conversation`, { at });
  if (!messages.length) return empty("No conversation", "No integration had recorded a model call by this checkpoint.");
  const hidden = messages.slice(0, -LAST_MESSAGES);
  const more = h("p.more", button("", `Show ${number(hidden.length)} earlier`, () => more.replaceWith(...hidden.map(drawMessage))));
  return [hidden.length > 0 && more, messages.slice(-LAST_MESSAGES).map(drawMessage)];
}

function drawMessage({ role, text, reasoning, tool_calls, tool_name }) {
  const said = role === "tool" ? block(text) : text && h("p", text);
  const folded = (label, content) => h("details", h("summary", label), content);
  return h(`.message.from-${role}`,
    h("h4", role, tool_name && [" · ", h("span.mono", tool_name)]),
    reasoning && folded("Reasoning", h("p", reasoning)),
    role === "system" ? folded("Instructions", said) : said,
    tool_calls.map((call) => block(`${call.name}(${call.arguments})`)));
}

async function state(id, at) {
  const { outputs, ...found } = await get(runPath(id), { at, outputs: false });
  return block(found);
}
