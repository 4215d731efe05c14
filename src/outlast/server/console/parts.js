// Small pieces that several pages use.

import { numeric, query } from "./api.js";
import { fill, h } from "./dom.js";

export const linkTo = (id, params) => `#/runs/${encodeURIComponent(id)}${query(params)}`;
export const listOf = (filter) => `#/${query(filter)}`;
export const number = (value) => value.toLocaleString("en", { maximumSignificantDigits: value < 1 ? 3 : 15 });
export const plural = (count, one, many = `${one}s`) => `${number(count)} ${count === 1 ? one : many}`;
export const words = (name) => name.replaceAll("_", " ");
export const shortName = (name) => name.split("<locals>.").at(-1);
export const labelTexts = (labels) => Object.entries(labels).map((pair) => pair.join("="));

export function amount(unit, given) {
  const value = numeric(given);
  if (unit !== "usd") return `${number(value)} ${words(unit)}`;
  return `$${value && value < 0.1 ? number(value) : value.toFixed(2)}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(1)} s`;
  const [size, unit] = seconds < 3600 ? [60, "min"] : seconds < 172_800 ? [3600, "h"] : [86_400, "d"];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log10(size || 1) / 3), 4);
  return `${(size / 1000 ** power).toFixed(power && 1)} ${["B", "KB", "MB", "GB", "TB"][power]}`;
}

export function ago(time) {
  const seconds = (Date.now() - Date.parse(time)) / 1000;
  return seconds < 60 ? "just now" : `${duration(seconds)} ago`;
}

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DAY = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
export const when = (time) => DAY.format(new Date(time));
export const clock = (time) => h("time", { datetime: time, title: when(time) }, CLOCK.format(new Date(time)));

const TONES = {
  good: ["done", "added"],
  busy: ["running", "modified"],
  warn: ["parked", "in_doubt", "retrying", "unstored", "undoing", "asking"],
  bad: ["failed", "interrupted", "deleted", "abandoned"],
};
const toneOf = (status) => Object.keys(TONES).find((tone) => TONES[tone].includes(status)) ?? "";
export const chip = (status, label = words(status)) => h(`span.chip.${toneOf(status)}`, label);

export function statusOf({ status, reason, abandoned, needs_person }) {
  if (abandoned) return chip("abandoned", "worker gone");
  if (reason) return chip(status, `parked: ${words(reason)}`);
  return needs_person && ["queued", "running", "waiting"].includes(status) ? chip("asking", "needs an answer") : chip(status);
}

const LONGEST = 100_000;

export function block(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  const more = text.length > LONGEST && `\n… and ${number(text.length - LONGEST)} more characters`;
  return h("pre", { tabindex: 0 }, text.slice(0, LONGEST), more);
}

export const facts = (pairs) =>
  h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => [h("dt", name), h("dd", value)]));

/** Links to the pages on either side, as [label, address]. The address keeps the way back in `newer`. */
export function pageLinks(path, params, next, what) {
  const before = params.get("before"), trail = params.get("newer")?.split(",") ?? [];
  const to = (place, newer) => `#${path}${query({ ...Object.fromEntries(params), before: place, newer: newer.filter(Boolean).join() })}`;
  const links = [before && [`Newer ${what}`, to(trail.at(-1), trail.slice(0, -1))], next && [`Older ${what}`, to(next, [...trail, before])]];
  return links.filter(Boolean);
}

export const drawLinks = (links) => h("p.more", links.map(([label, href]) => h("a", { href }, label)));

export const empty = (title, ...advice) => h(".empty", h("strong", title), h("p", advice));
export const problem = (error) => h("p.problem", { role: "alert" }, error.message);
export const field = (label, input) => h("label.field", h("span", label), input);

/** Controls that change something. While one is at work all are disabled, and a refusal is shown. */
export function actions(build) {
  const controls = h("fieldset.actions"), said = h("");
  const act = (work) => async (event) => {
    event.preventDefault();
    controls.disabled = true;
    fill(said);
    try {
      await work();
    } catch (error) {
      fill(said, problem(error));
    }
    controls.disabled = false;
    // Disabling the controls took the focus from them.
    if (document.activeElement === document.body) (said.firstChild ? event.submitter ?? event.target : document.querySelector("main")).focus({ preventScroll: true });
  };
  return h(".writes", fill(controls, build(act)), said);
}

export const button = (kind, label, onclick) => h(`button.${kind}`, { type: "button", onclick }, label);

export function modal(title, ...content) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, h("h2", title), content);
  document.querySelector("main").append(dialog);
  dialog.showModal();
  return dialog;
}
