// Keeps what a person is reading in its place while a list changes around it.

const NEAR_END_PX = 40;

/** At its end, and while `mayFollow()`, the list stays at its end. `rows` selects its rows. */
export function steadyScroll(scroller, rows, mayFollow) {
  let atEnd = true, knownTop = 0;

  function measure() {
    knownTop = scroller.scrollTop;
    atEnd = scroller.scrollHeight - knownTop - scroller.clientHeight < NEAR_END_PX;
  }

  /** Only scrolling leaves the end: a list that has shrunk to make room for a card has not. */
  function follows() {
    if (scroller.scrollTop !== knownTop) measure();
    return atEnd && mayFollow();
  }

  function toEnd() {
    scroller.scrollTop = scroller.scrollHeight;
    measure();
  }

  /** Calls `change`, which may replace any row with another of the same `data-seq`. */
  function around(change) {
    const wasFollowing = follows();
    const first = [...scroller.querySelectorAll(rows)].find((row) => row.offsetTop >= scroller.scrollTop);
    const offset = first?.offsetTop - scroller.scrollTop;
    change();
    if (wasFollowing) return toEnd();
    const same = [...scroller.querySelectorAll(rows)].find((row) => row.dataset.seq === first?.dataset.seq);
    // Setting it, even to the same, would stop a scroll that is under way.
    if (same && same.offsetTop - offset !== scroller.scrollTop) scroller.scrollTop = same.offsetTop - offset;
    measure();
  }

  function reveal(row) {
    const top = row?.offsetTop - scroller.scrollTop;
    if (top < 30 || top > scroller.clientHeight - 50) scroller.scrollTop += top - scroller.clientHeight / 3;
    measure();
  }

  new ResizeObserver(() => follows() && toEnd()).observe(scroller);
  return { follows, toEnd, around, reveal };
}
