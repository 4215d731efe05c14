// A page that shows a list from the server as cards, and keeps it up to date.

import { poll } from "./api.js";
import { h, show, sync } from "./dom.js";
import { empty, problem } from "./parts.js";

/** `read` gives the items. `declaredWith` is the Python name that an empty page points to. */
export function cardsPage(signal, { title, declaredWith, read, keyOf, draw }) {
  const cards = h(".cards"), foot = h("");
  const drawEmpty = () => empty(`No ${title.toLowerCase()}`, "Declare one with ", h("code", declaredWith), ", and start a worker.");
  async function look() {
    const items = await read();
    sync(cards, items, keyOf, draw);
    show(foot, !items.length, drawEmpty);
  }
  poll(signal, 1000, look, (error) => error.status && show(foot, { message: error.message }, problem));
  return { element: h(".narrow", h(".heading", h("h1", title)), cards, foot) };
}
