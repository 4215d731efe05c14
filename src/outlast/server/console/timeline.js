// A run's calls, crashes, recoveries and rewinds, in order. It holds only a part of a long run.

import { changes, get, query, Refused, runPath } from "./api.js";
import { fill, h, show, sync } from "./dom.js";
import { button, linkTo, problem } from "./parts.js";
import { steadyScroll } from "./steady_scroll.js";
import { drawItem, itemsOf } from "./timeline_rows.js";

const MOST_ROWS = 600;

/** `onRows` is called whenever rows are about to be drawn. */
export function timelinePanel(id, onRows) {
  let page = { rows: [], earlier: null, later: null }, chosen = null, source = null, moves = 0, opened;
  const path = `${runPath(id)}/timeline`, opening = new Promise((resolve) => (opened = resolve));
  const list = h("ol.timeline", { onkeydown }), above = h(""), below = h(""), trouble = h(".trouble");
  const scroller = h(".scroller", above, list, below), map = overview(id, goToLatest);
  const scroll = steadyScroll(scroller, "[data-seq]", () => chosen === null && page.later === null);

  function draw(next) {
    onRows();
    scroll.around(() => {
      page = next;
      sync(list, itemsOf(page.rows), (item) => item.key, (item) => drawItem(id, item));
      show(above, page.earlier !== null, () => h("p.more", button("", "Show earlier", showEarlier)));
      show(below, page.later !== null, () => h("p.more", button("", "Show later", showLater)));
    });
    mark();
  }

  /** One tab stop for the whole list: the arrow keys move within it. */
  function mark() {
    const links = [...list.querySelectorAll("a")];
    const found = links.find((link) => link.dataset.checkpoint === String(chosen));
    for (const link of list.querySelectorAll("[tabindex='0']")) Object.assign(link, { tabIndex: -1, ariaCurrent: null });
    if (found) found.ariaCurrent = "true";
    if (links.length) (found ?? links.at(-1)).tabIndex = 0;
    return found;
  }

  function onkeydown(event) {
    const links = [...list.querySelectorAll("a")], place = links.indexOf(event.target);
    const next = { ArrowUp: links[place - 1], ArrowDown: links[place + 1], Home: links[0], End: links.at(-1) }[event.key];
    if (!next) return;
    event.preventDefault();
    next.focus();
  }

  /** Every row that is held is asked for again, since an old one may end or be left behind. */
  const wanted = () => (scroll.follows() || !page.rows.length ? {} : { after: page.rows[0].seq - 1, limit: MOST_ROWS });

  /** Brings the rows up to date. Gives the reply, with the run's state, or null if nothing is new. */
  async function read() {
    await opening; // The rows come first, since a long run's state takes a while.
    const asked = query(wanted()), movesBefore = moves;
    if (source?.asked !== asked) source = { asked, news: changes(path, wanted()) };
    const found = await source.news();
    if (!found) return null;
    const isFirst = !page.rows.length;
    if (isFirst || (moves === movesBefore && asked === query(wanted()))) draw(found);
    else source = null;
    map.update(found.state, chosen);
    return found;
  }

  /** Reads other rows, and passes them to `use` unless the reader has gone elsewhere meanwhile. */
  async function move(params, use) {
    const mine = ++moves;
    fill(trouble);
    try {
      const found = await get(path, { ...params, rows_only: true });
      if (mine !== moves) return;
      [moves, source] = [moves + 1, null];
      use(found);
    } catch (error) {
      if (!(error instanceof Refused)) throw error;
      if (mine === moves) fill(trouble, problem(error));
    } finally {
      opened();
    }
  }

  const showEarlier = () =>
    move({ before: page.earlier }, (found) => {
      const all = [...found.rows, ...page.rows], rows = all.slice(0, MOST_ROWS);
      draw({ rows, earlier: found.earlier, later: all.length > MOST_ROWS ? rows.at(-1).seq : page.later });
    });

  const showLater = () =>
    move({ after: page.later }, (found) => {
      const all = [...page.rows.filter((row) => row.seq < found.rows[0].seq), ...found.rows], rows = all.slice(-MOST_ROWS);
      draw({ rows, earlier: all.length > MOST_ROWS ? rows[0].seq : page.earlier, later: found.later });
    });

  const showLatest = () => move({}, (found) => (draw(found), scroll.toEnd()));

  function goToLatest() {
    chosen = null;
    showLatest();
  }

  /** A call that only reads the clock has a checkpoint and no row, so its neighbour is shown. */
  function revealChosen() {
    const distance = (link) => Math.abs(link.dataset.checkpoint - chosen);
    scroll.reveal([...list.querySelectorAll("a")].sort((a, b) => distance(a) - distance(b))[0]?.parentElement);
  }

  function choose(checkpoint) {
    const isNew = checkpoint !== chosen;
    chosen = checkpoint;
    map.choose(checkpoint);
    const found = mark();
    if (chosen === null) return moves || showLatest();
    if (!isNew) return;
    if (!found) return move({ around: chosen }, (around) => (draw(around), revealChosen()));
    moves++;
    fill(trouble);
    revealChosen();
  }

  const header = h("header", h("h2", "Timeline"), map.elements);
  return { read, choose, element: h("section.card.panel.history", { "aria-label": "Timeline" }, header, trouble, scroller) };
}

/** The whole run on one line, with a mark where it was cut off, and ways to go to a checkpoint. */
function overview(id, goToLatest) {
  const go = (at) => location.replace(linkTo(id, { at }));
  const box = h("input", { type: "number", min: 0, required: true, placeholder: "Go to", "aria-label": "Go to checkpoint" });
  const form = h("form.go-to", { onsubmit: (event) => (event.preventDefault(), go(box.valueAsNumber)) }, box);
  const oninput = () => (box.value = slider.value), onchange = () => go(slider.value);
  const slider = h("input", { type: "range", min: 0, disabled: true, "aria-label": "Checkpoint", oninput, onchange }), marks = h(".marks");

  function choose(checkpoint) {
    slider.value = checkpoint ?? slider.max;
    box.value = checkpoint ?? "";
  }

  function update({ checkpoint, recoveries }, chosen) {
    box.max = checkpoint;
    if (slider.matches(":active")) return;
    Object.assign(slider, { max: checkpoint, value: chosen ?? checkpoint, disabled: false });
    fill(marks, recoveries.map((one) => h(`i.${one.cause}`, { style: { left: `${(100 * one.checkpoint) / (checkpoint || 1)}%` } })));
  }

  return { update, choose, elements: [h(".overview", marks, slider), form, h("a.latest", { href: linkTo(id), onclick: goToLatest }, "Latest")] };
}
