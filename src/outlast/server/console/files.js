// A checkpoint's file tree, and the patch between two checkpoints.

import { get, readStart, request, runPath } from "./api.js";
import { fill, h, icon } from "./dom.js";
import { block, button, bytes, chip, empty, number, problem } from "./parts.js";

const SHOWN_BYTES = 100_000, SHOWN_NAMES = 500;

export function fileChanges(files) {
  const rest = files.length - SHOWN_NAMES;
  const lines = files.slice(0, SHOWN_NAMES).map((file) => h("li", chip(file.change), h("span.mono", file.path)));
  return h("ul.plain", lines, rest > 0 && h("li.muted", `and ${number(rest)} more`));
}

export async function drawPatch(id, ends, files) {
  const hunks = await get(`${runPath(id)}/hunks`, ends);
  const partial = hunks.length < files.length || hunks.some((file) => file.omitted);
  const save = partial && h("p.more", "Not every change is shown. ", downloadButton(`${runPath(id)}/patch`, ends, "outlast.patch"));
  return [fileChanges(files), hunks.map(drawHunks), save];
}

function drawHunks({ path, text, omitted }) {
  const none = omitted === "binary" ? "Not text, or too large to compare." : "No lines to show.";
  const lines = text ? drawLines(linesOf(text)) : h("span.hunk", none);
  return h(".patch", h("h4.mono", path), h("pre", { tabindex: 0 }, h("code", lines)), omitted === "rest" && h("p.more.muted", "It goes on."));
}

/** Without a last line that was cut short, unless that is all there is. */
function linesOf(text) {
  const lines = text.split("\n");
  return lines.length > 2 || !lines.at(-1) ? lines.slice(0, -1) : lines;
}

/** A line's CRLF is marked only where other lines end in LF, since that may be all that changed. */
function drawLines(lines) {
  const kinds = { "+": "plus", "-": "minus", "@": "hunk", "\\": "hunk" };
  const mixed = lines.some((line, at) => /^[-+ ]/.test(line) && !line.endsWith("\r") && !lines[at + 1]?.startsWith("\\"));
  const ending = (line) => mixed && line.endsWith("\r") && h("small.muted", " CRLF");
  return lines.map((line) => h(`span.${kinds[line[0]] ?? ""}`, line.replace(/\r$/, ""), ending(line)));
}

function downloadButton(path, params, name) {
  async function save(event) {
    try {
      // With this type a browser would not show it as a page, even if it were opened as one.
      const blob = new Blob([await (await request(path, params)).blob()], { type: "application/octet-stream" });
      const href = URL.createObjectURL(blob);
      h("a", { href, download: name }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      event.target.after(problem(error));
    }
  }
  return button("", "Download", save);
}

export async function drawFiles(id, at, path = "") {
  const files = await get(`${runPath(id)}/files`, { at, path });
  if (!files.length) return path ? h("p.muted", "Empty") : empty("No files", "The workspace was empty at this checkpoint.");
  files.sort((one, other) => (other.kind === "directory") - (one.kind === "directory"));
  return someOf(files, (file) => drawFile(id, at, `${path}/${file.name}`, file));
}

function someOf(files, draw) {
  const rest = files.slice(SHOWN_NAMES);
  const more = h("li", button("", `Show more of ${number(rest.length)}`, () => more.replaceWith(...someOf(rest, draw).children)));
  return h("ul.tree", files.slice(0, SHOWN_NAMES).map((file) => h("li", draw(file))), rest.length > 0 && more);
}

function drawFile(id, at, path, { name, kind, size, target }) {
  const note = kind === "file" ? bytes(size) : kind === "symlink" ? `→ ${target}` : kind === "fifo" && "named pipe";
  const label = [icon(kind === "directory" ? "folder" : "workspace"), h("span.mono", name), h("span.muted", note)];
  const open = { directory: drawFiles, file: drawContent }[kind], inside = h(".inside");
  const ontoggle = async ({ target }) => target.open && fill(inside, await open(id, at, path).catch(problem));
  return open ? h("details", { ontoggle }, h("summary", label), inside) : h(".leaf", label);
}

async function drawContent(id, at, path) {
  const route = `${runPath(id)}/file`, { text, whole } = await readStart(route, { at, path }, SHOWN_BYTES);
  const shown = text.includes("\0") ? h("p.muted", "Not text.") : block(whole ? text : `${text.slice(0, -10)}\n…`);
  return [shown, downloadButton(route, { at, path }, path.split("/").at(-1))];
}
