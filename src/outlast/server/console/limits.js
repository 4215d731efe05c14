// The limits, how full each is, and what waits for it.

import { get } from "./api.js";
import { cardsPage } from "./cards_page.js";
import { h } from "./dom.js";
import { ago, chip, facts, linkTo, number, plural } from "./parts.js";

export const limitsPage = (signal) =>
  cardsPage(signal, {
    title: "Limits",
    declaredWith: "outlast.Limit",
    read: async () => (await get("limits")).map(withAges),
    keyOf: (limit) => limit.name,
    draw: drawLimit,
  });

/** With each age in words, a card is drawn again when those words change. */
const withAges = (limit) => ({ ...limit, waiters: limit.waiters.map((waiter) => ({ ...waiter, since: ago(waiter.since) })) });

function drawLimit({ name, concurrency, rate, per, key, holding, starts, waiting, waiters }) {
  // The counts are over all values of the key, so "3 of 1" would mislead.
  const each = key.length ? ` for each ${key.join(" and ")}` : "";
  return h("article.card", { "aria-label": name },
    h("header", h("h2", name), waiting > 0 && chip("asking", `${number(waiting)} waiting`)),
    facts([
      ["At once", concurrency && `${number(holding)} now. It allows ${number(concurrency)}${each}.`],
      ["Starts", rate && `${number(starts)} in the last ${plural(per, "second")}. It allows ${number(rate)}${each}.`],
    ]),
    waiting > 0 && h("ol.plain", { "aria-label": "First in line" }, waiters.map(drawWaiter)),
    waiting > waiters.length && h("p.muted", `And ${number(waiting - waiters.length)} more.`));
}

function drawWaiter({ run, task, key, is_call: isCall, priority, since }) {
  const about = [isCall ? `a call of ${task}` : task, key, priority !== 0 && `priority ${priority}`, `queued ${since}`];
  return h("li", h("a.mono", { href: linkTo(run) }, run), h("span.muted", about.filter(Boolean).join(" · ")));
}
