// Works out what a run needs from a person, and keeps a page's cards and notices in step with that.

import { post, runPath } from "./api.js";
import { drawNotice, noticeFor } from "./decided.js";
import { h, settle, sync } from "./dom.js";
import { drawNeed, limitReached, needKey } from "./need_cards.js";
import { linkTo } from "./parts.js";

const MOST_NOTICES = 5; // Besides those of refusals, which stay until they are dismissed.

const needVersion = (need) => `${needKey(need)} ${need.seen}`;

/** Apart from `seq`, a need holds only what its card shows, so the card is not redrawn while someone types. */
export function needsOf(timeline) {
  const { state, questions, seen } = timeline, pending = new Map(state.pending.map((call) => [call.call, call]));
  const takes = (call) => ({ call, schema: pending.get(call)?.schema, misfit: pending.get(call)?.misfit });
  const asked = questions.map(({ call, text, is_approval }) => {
    const { wake_at, signal } = pending.get(call) ?? {};
    return { kind: is_approval ? "approval" : "question", ...takes(call), text, signal, until: wake_at, seen: seen[call] };
  });
  const doubts = timeline.doubts.map(({ effect, sent, error, result_schema: schema }) => {
    return { kind: "doubt", ...takes(effect.call), schema, effect, sent, error, seen: seen[effect.call] };
  });
  const signals = state.pending
    .filter(({ call, signal }) => signal && state.status === "waiting" && !asked.some((need) => need.call === call))
    .map(({ call, signal }) => ({ kind: "signal", ...takes(call), signal, seen: seen[`signal ${signal}`] }));
  const stopped = state.status === "parked" && !doubts.length ? [{ ...parkedNeed(timeline), seen: seen.resume }] : [];
  const halted = ["paused", "cancelled"].includes(state.status) && state.status;
  return [...doubts, ...stopped, ...asked, ...signals].map((need) => ({ ...need, run: state.id, seq: state.seq, halted }));
}

export const failureOf = ({ state: { id, status, error, next }, seen }) =>
  status === "failed" ? [{ kind: "failure", run: id, why: `${error.type}: ${error.message}`, next, seen: seen.resume }] : [];

function parkedNeed({ state, why, blocker, compared }) {
  const { id, reason, divergence, next } = state;
  if (blocker && id.startsWith(`${blocker}/`)) return { kind: "inherited", reason, owner: blocker };
  if (blocker) return { kind: "blocked", why, blocker };
  if (divergence) return { kind: "divergence", ...divergence, compared, why };
  return limitReached(reason, state) ?? { kind: "parked", why, next };
}

const boards = new WeakMap();

export function showNeeds(parent, needs, { named } = {}) {
  if (!boards.has(parent)) boards.set(parent, board(parent, named));
  boards.get(parent)(needs);
}

/** Keeps the cards in `parent`, below a notice for each that has gone without this page's answer. */
function board(parent, named) {
  const attempts = new Map(), answers = new Map();
  const source = ({ run }) => named && h("a.mono", { href: linkTo(run) }, run);
  let needs = [], notices = [];

  function draw() {
    const before = [...parent.children], cards = needs.map(({ seq, ...need }) => need);
    sync(parent, [...notices, ...cards], (item) => item.key ?? needKey(item), (item) => (item.key ? drawNotice(item, source(item), () => dismiss(item.key)) : drawCard(item)));
    if (before.some((card, place) => card !== parent.children[place])) settle(parent);
  }

  function drawCard(need) {
    function send(verb, body, { run, seen } = need) {
      const attempt = post(`${runPath(run)}/${verb}`, body, seen);
      attempts.set(needVersion(need), attempt);
      answers.set(needKey(need), body?.done);
      return attempt;
    }
    // An answer that only the worker could refuse comes back, to be corrected.
    return drawNeed({ ...need, initial: need.misfit ? answers.get(needKey(need)) : undefined }, send, source(need));
  }

  function dismiss(key) {
    notices = notices.filter((notice) => notice.key !== key);
    draw();
  }

  async function explain(need) {
    const key = needVersion(need), notice = await noticeFor(need, attempts.get(key));
    attempts.delete(key);
    if (!notice) return;
    let others = 0;
    notices = [{ ...notice, key }, ...notices.filter((one) => one.key !== key)].filter((one) => one.refused || ++others <= MOST_NOTICES);
    draw();
    if (notice.refused) parent.firstChild.scrollIntoView({ block: "center" }); // Its card may have been far down.
  }

  return (now) => {
    const staying = new Set(now.map(needVersion));
    needs.filter((need) => !staying.has(needVersion(need))).forEach(explain);
    needs = now;
    draw();
  };
}
