// Builds the page from elements and text nodes. Nothing is ever parsed as HTML.

// Characters that could hide or reorder what a person is asked to approve are spelled out.
const UNSEEN = /(?![\t\n]|\r\n|(?<=\p{Extended_Pictographic}\ufe0f?)[\u200d\ufe0f])[\p{Cc}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}]/gu;

const visible = (text) =>
  text.replace(UNSEEN, (found) => `\\u${found.codePointAt(0).toString(16).padStart(4, "0")}`);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : visible(String(child))));

/** h("button.primary", {onclick}, "Save"). The attributes may be left out. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
      else if (name === "style") Object.assign(element.style, value);
      else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
    }
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...nodes(children));
  return element;
}

const drawn = new WeakMap();

/** Redraws only the items that have changed, so that focus and half-typed text survive. */
export function sync(parent, items, keyOf, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  let refocus;
  for (const item of items) {
    const key = keyOf(item), version = JSON.stringify(item), old = before.get(key);
    const node = old?.version === version ? old.node : draw(item);
    if (old && node !== old.node && old.node.contains(document.activeElement)) refocus = node;
    after.set(key, { version, node });
  }
  drawn.set(parent, after);
  const wanted = new Set([...after.values()].map(({ node }) => node));
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  // Focus goes to a link and never to a button, which a key meant for the old content would press.
  refocus?.querySelector("a")?.focus({ preventScroll: true });
}

const SETTLE_MS = 700;

/** Ignores clicks on an element that has just moved, since they were likely meant for another. */
export const settle = (element) => element.animate({ opacity: [0.4, 1], pointerEvents: ["none", "none"] }, SETTLE_MS);

/** As `sync`, for one item. */
export const show = (parent, item, draw) => sync(parent, item ? [item] : [], () => 0, draw);

const ICONS = {
  model: "M8 2l1.6 4.4L14 8l-4.4 1.6L8 14l-1.6-4.4L2 8l4.4-1.6z",
  step: "M6 4l4 4-4 4",
  workspace: "M4 2h5l3 3v9H4zM9 2v3h3",
  folder: "M2 4h4l1.5 1.5H14V13H2z",
  effect: "M5 11l6-6M6 5h5v5",
  undo: "M6 3L3 6l3 3M3 6h6a3.5 3.5 0 010 7H7",
  wait: "M8 2.5a5.5 5.5 0 100 11 5.5 5.5 0 000-11zM8 5v3l2 1.5",
  stopped: "M9 2L4 9h4l-1 5 5-7H8z",
  recovered: "M13 8a5 5 0 11-1.6-3.7M12 2v3H9",
  done: "M3.5 8.5l3 3 6-7",
  failed: "M4.5 4.5l7 7M11.5 4.5l-7 7",
  paused: "M6 4v8M10 4v8",
  parked: "M8 4v5M8 12v.01",
  signal: "M2.5 4h11v8h-11zM2.5 4.5L8 9l5.5-4.5",
  dot: "M8 6.5a1.5 1.5 0 100 3 1.5 1.5 0 000-3z",
  back: "M10 4L6 8l4 4",
  leave: "M7 2.5H3v11h4M6.5 8H14M11 5l3 3-3 3",
  theme: "M8 2a6 6 0 100 12A6 6 0 008 2zM8 2v12M8 5l4.5-1M8 8h6M8 11l4.5 1",
};

export function icon(name) {
  const space = "http://www.w3.org/2000/svg";
  const svg = document.createElementNS(space, "svg");
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.appendChild(document.createElementNS(space, "path")).setAttribute("d", ICONS[name] ?? ICONS.dot);
  return svg;
}
