// One checkpoint: what its call changed, and the conversation, state and files as they then were.

import { get, runPath } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { drawError } from "./failure.js";
import { drawFiles, drawPatch } from "./files.js";
import { block, button, chip, empty, facts, linkTo, number, problem, words } from "./parts.js";
import { offerFork, offerRewind } from "./rewind.js";
import { drawMessage, drawValue } from "./values.js";

const TABS = { Changes: changes, Conversation: conversation, State: state, Files: (id, at) => drawFiles(id, at) };
/** At the latest checkpoint these show the run as it is now, since it fails or ends after that checkpoint. */
const OF_THE_PRESENT = ["Conversation", "State"];
const LAST_MESSAGES = 100, FOLLOW_MS = 2000;

export function checkpointPanel(id) {
  let run = null, chosen = null, tab = "Changes", shown = null, loading = false, asked = true, timer = null;
  const head = heading(id, reload), body = h(".scroller.padded", { role: "tabpanel", tabindex: 0 });
  const tabs = Object.keys(TABS).map((name) => h("button", { role: "tab", onclick: () => go(chosen, name) }, name));
  const element = h("section.card.panel.checkpoint", { "aria-label": "Checkpoint" }, head.element, h(".tabs", { role: "tablist", onkeydown }, tabs), body);
  const go = (at, name = tab) => location.replace(linkTo(id, { at, tab: name }));

  function onkeydown(event) {
    const next = tabs[tabs.indexOf(event.target) + { ArrowLeft: -1, ArrowRight: 1 }[event.key]];
    next?.focus();
    next?.click();
  }

  function wanted() {
    const at = chosen ?? run.checkpoint, now = at === run.checkpoint && OF_THE_PRESENT.includes(tab);
    return { at, tab, now, key: `${at} ${tab} ${now && run.seq}` };
  }

  const isHeld = () => !asked && isBeingRead(body, shown.top);

  /** Loads the panel, one request at a time. While a person is reading it, a button offers the update instead. */
  async function load() {
    if (run === null) return;
    const view = wanted(), stale = view.key !== shown?.key, held = stale && isHeld();
    head.update({ at: held ? shown.at : view.at, latest: run.checkpoint, follows: chosen === null, held });
    if (loading) return;
    if (!stale) asked = false;
    if (held) loadSoon();
    if (!stale || held || !element.isConnected) return;
    const wasAsked = asked;
    [loading, asked] = [true, false];
    const content = await TABS[tab](id, view.now ? null : view.at).catch((error) => [problem(error), button("", "Try again", reload)]);
    loading = false;
    if (wasAsked || !isHeld()) {
      fill(body, content).scrollTop = view.tab === "Conversation" ? body.scrollHeight : 0;
      shown = { ...view, top: body.scrollTop };
    }
    if (asked) load();
    else loadSoon();
  }

  const loadSoon = () => (timer ??= setTimeout(() => ((timer = null), element.isConnected && load()), FOLLOW_MS));

  function reload() {
    [asked, shown] = [true, { ...shown, key: null }];
    load();
  }

  function update(state) {
    const first = run === null;
    run = state;
    if (first || state.status !== "running") load();
    loadSoon();
  }

  function choose(at, name) {
    [chosen, tab, asked] = [at, Object.hasOwn(TABS, name) ? name : tab, true];
    element.classList.toggle("chosen", at !== null);
    for (const one of tabs) Object.assign(one, { ariaSelected: one.textContent === tab, tabIndex: one.textContent === tab ? 0 : -1 });
    load();
  }

  return { element, update, choose };
}

/** Whether a person has pointed at the content, scrolled it, unfolded a part of it or selected some. */
function isBeingRead(body, top) {
  const selection = getSelection(), selected = !selection.isCollapsed && body.contains(selection.anchorNode);
  const pointed = matchMedia("(hover: hover)").matches && body.matches(":hover");
  const scrolled = Math.abs(body.scrollTop - Math.min(top, body.scrollHeight - body.clientHeight)) > 4;
  return pointed || selected || scrolled || body.querySelector("details[open]") !== null;
}

/** The arrows come first and are never drawn again, so that they keep their place and the focus. */
function heading(id, catchUp) {
  let shownAt = 0;
  const arrow = (label, picture) => h("a.quiet", { "aria-label": label, title: label }, icon(picture));
  const previous = arrow("Previous checkpoint", "back"), next = arrow("Next checkpoint", "step"), title = h("h2");
  const latestChip = chip("", "latest"), newer = button("newer", "Show the latest", catchUp);
  latestChip.hidden = newer.hidden = true;
  const writes = h(".writes.actions", button("", "Rewind…", () => offerRewind(id, shownAt)), button("", "Fork…", () => offerFork(id, shownAt)));
  const close = h("a.quiet.close", { "aria-label": "Back to the timeline", href: linkTo(id) }, icon("failed"));

  function update({ at, latest, follows, held }) {
    shownAt = at;
    title.textContent = `Checkpoint ${number(at)}`;
    Object.assign(previous, { href: linkTo(id, { at: Math.max(at - 1, 0) }), ariaDisabled: at === 0 });
    Object.assign(next, { href: linkTo(id, { at: at < latest ? at + 1 : null }), ariaDisabled: follows && at >= latest });
    [latestChip.hidden, newer.hidden] = [!follows || held, !held];
  }

  return { update, element: h("header", h(".bar", previous, next, title, latestChip, newer, writes, close)) };
}

const section = (title, ...content) => h("section", h("h3", title), content);

async function changes(id, at) {
  if (at === 0) return section("Input", drawValue((await get(runPath(id), { at })).input));
  const ends = { a: at - 1, b: at };
  const [diff, call] = await Promise.all([get(`${runPath(id)}/diff`, ends).catch((error) => withoutFiles(id, at, error)), get(`${runPath(id)}/call`, { at })]);
  const fields = Object.entries(diff.state).filter(([name]) => !["status", "budget"].includes(name));
  const given = call && !diff.effects.some((effect) => effect.call === call.call) && (call.arguments ? drawValue(call.arguments) : call.preview && block(call.preview));
  const parts = [
    call?.error && section(["Error of ", h("code", call.name)], drawError(id, call.error, call.call)),
    call?.ending === "cancellation" && section([h("code", call.name), " was cancelled"]),
    diff.pruned && section("Files", h("p.muted", "Older files have been pruned by ", h("code", "outlast gc --keep"), ", so changes to them cannot be shown.")),
    diff.files.length > 0 && section("Files", await drawPatch(id, ends, diff.files)),
    diff.effects.map((effect) => section("Effect", drawEffect(effect))),
    diff.outputs.slice(-3).map((output) => section(["Result of ", h("code", output.name)], drawValue(output.result))),
    given && section(call.arguments ? "Arguments" : "Arguments, in brief", given),
    call?.retried.length > 0 && section("Earlier attempts", call.retried.map((error) => drawError(id, error, call.call))),
    fields.length > 0 && section("Task state", facts(fields.map(([name, { after }]) => [words(name), block(after)]))),
  ].flat().filter(Boolean);
  return parts.length ? parts : empty("No new result, file or effect", "The timeline says what happened here.");
}

/** A diff is refused once its files are pruned. Results and effects never are. */
async function withoutFiles(id, at, error) {
  if (error.status !== 400) throw error;
  const state = await get(runPath(id), { at }), outputs = state.outputs.filter((output) => output.checkpoint === at);
  const effects = state.effects.filter((effect) => outputs.some((output) => output.call === effect.call));
  return { pruned: true, files: [], state: {}, outputs, effects };
}

const drawEffect = (effect) =>
  facts([["Call", [h("code", effect.name), " ", chip(effect.status)]], ["Key", h("code.whole", effect.key)], ["Arguments", drawValue(effect.arguments)]]);

async function conversation(id, at) {
  const messages = await get(`${runPath(id)}/conversation`, { at });
  if (!messages.length) return empty("No conversation", "No integration had recorded a model call by this checkpoint.");
  const hidden = messages.slice(0, -LAST_MESSAGES);
  const more = h("p.more", button("", `Show ${number(hidden.length)} earlier`, () => more.replaceWith(...hidden.map(drawMessage))));
  return [hidden.length > 0 && more, messages.slice(-LAST_MESSAGES).map(drawMessage)];
}

async function state(id, at) {
  const { outputs, ...found } = await get(runPath(id), { at, outputs: false });
  return block(found);
}
