// Chooses the page, and looks after what all pages share.

import { get, offerToken, poll, session, signOut } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { inboxPage } from "./inbox.js";
import { limitsPage } from "./limits.js";
import { empty, field, number } from "./parts.js";
import { runPage } from "./run.js";
import { runsPage } from "./runs.js";
import { schedulesPage } from "./schedules.js";

const THEME = "outlast.theme";
const PAGES = { "/inbox": ["Inbox", inboxPage], "/schedules": ["Schedules", schedulesPage], "/limits": ["Limits", limitsPage] };
const byId = (id) => document.getElementById(id);
let current = null;

function place() {
  const [path, search] = location.hash.slice(1).split("?");
  const params = new URLSearchParams(search);
  if (params.has("token")) {
    offerToken(params.get("token"));
    params.delete("token");
    history.replaceState(null, "", `#${path}${params.size ? `?${params}` : ""}`);
  }
  return { path, params };
}

function open(path, title, make) {
  current?.leave.abort();
  const leave = new AbortController(), page = make(leave.signal);
  current = { path, leave, page };
  document.title = `${title} · outlast`;
  const section = Object.hasOwn(PAGES, path) ? `#${path}` : "#/";
  for (const link of document.querySelectorAll(".top nav a")) link.ariaCurrent = link.hash === section ? "page" : null;
  byId("sign-out").hidden = path === null;
  if (path === null) byId("need").hidden = byId("read-only").hidden = true;
  fill(byId("page"), page.element).focus({ preventScroll: true });
  scrollTo(0, 0);
}

function route() {
  const { path, params } = place();
  if (path !== current?.path) {
    const id = runIn(path);
    if (id) open(path, id, (signal) => runPage(signal, id));
    else if (Object.hasOwn(PAGES, path)) open(path, ...PAGES[path]);
    else open(path, "Runs", runsPage);
  }
  current.page.visit?.(params);
}

function runIn(path) {
  try {
    return path.startsWith("/runs/") && decodeURIComponent(path.slice("/runs/".length));
  } catch {
    return null;
  }
}

function tokenPage() {
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const said = h("p.problem", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    offerToken(token.value);
    await lookAtServer().catch(() => fill(said, "The server does not take that token."));
  }
  const advice = ["Open the link that ", h("code", "outlast serve"), " printed, or enter its ", h("code", "OUTLAST_TOKEN"), "."];
  const form = h("form.card.sign-in", { onsubmit }, empty("This console needs a token", advice), field("Token", token), h("button.primary", "Open"), said);
  return { element: form };
}

async function lookAtServer() {
  const server = await get("server");
  byId("trouble").hidden = true;
  byId("read-only").hidden = !server.read_only;
  document.body.classList.toggle("read-only", server.read_only);
  fill(byId("need"), number(server.need_attention)).hidden = !server.need_attention;
  if (current.path === null) route();
}

function showTrouble(error) {
  const advice = " This page shows what was last known, and goes on by itself.";
  fill(byId("trouble"), error.message, advice).hidden = error.status === 401;
}

function switchTheme() {
  const style = document.documentElement.style;
  const dark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, (style.colorScheme = dark ? "light" : "dark"));
}

document.documentElement.style.colorScheme = localStorage.getItem(THEME) ?? "";
fill(byId("theme"), icon("theme")).addEventListener("click", switchTheme);
fill(byId("sign-out"), icon("leave")).addEventListener("click", signOut);
session.addEventListener("unknown", () => current.path === null || open(null, "Token", tokenPage));
addEventListener("hashchange", route);
route();
poll(new AbortController().signal, 1500, lookAtServer, showTrouble);
