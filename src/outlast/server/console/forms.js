// Builds a form from the JSON Schema of an answer, a result or a signal.
//
// Each part of a schema becomes an editor: `{element, read, isBlank}`. `read` gives the value, or
// throws what a person must correct. Bounds, patterns and formats are left for the server to check.

import { parse } from "./api.js";
import { fill, h } from "./dom.js";
import { button, field, words } from "./parts.js";

const DEEPEST = 8; // Below this a part is typed as JSON, since a model may contain itself.
const EXAMPLES = { date: "2031-12-24", "date-time": "2031-12-24T18:00:00Z", time: "18:00:00", duration: "PT1H30M" };
const KINDS = { string: "text", integer: "a whole number", number: "a number", boolean: "true or false", null: "null", array: "a list", object: "an object" };

export const takesAnything = (schema) => !Object.keys(schema ?? {}).length;

/** An editor for a whole value. A form of several fields can be swapped for plain JSON. */
export function schemaForm(schema, label, initial) {
  const place = { definitions: schema?.$defs ?? {}, label, path: [], initial };
  const form = editorFor(withoutAliases(schema ?? {}), place);
  if (form.element?.tagName !== "FIELDSET") return form;
  const json = jsonEditor({}, { ...place, label: `${label}, as JSON` }), body = h("", form.element);
  const toggle = h("input", { type: "checkbox", onchange: () => fill(body, shown().element) });
  const shown = () => (toggle.checked ? json : form);
  return { element: h(".form", body, h("label.check.muted", toggle, "Type JSON instead")), read: () => shown().read() };
}

/** A type whose fields have aliases is recorded under both spellings. One form is enough. */
function withoutAliases(schema) {
  const [named, aliased] = schema.anyOf ?? [];
  const twins = aliased && (JSON.stringify(aliased).includes('.aliased"') || (aliased.title && aliased.title === named.title));
  return twins ? named : schema;
}

function resolved(schema, definitions) {
  const { $ref, ...own } = typeof schema === "object" ? schema : {};
  return $ref ? { ...definitions[$ref.split("/").at(-1)], ...own } : own;
}

const choicesOf = (schema) => schema.anyOf ?? schema.oneOf;
const isNull = (schema) => schema.type === "null";
const inside = (place, step, label, initial) => ({ definitions: place.definitions, label, path: [...place.path, step], initial });
const wrong = ({ path }, problem) => new Error(`${path.join(".") || "This"} ${problem}.`);
const labelled = (schema, place, input, ...notes) => h(".part", field(place.label, input), describe(schema), notes);
const group = (schema, place, ...parts) => h("fieldset.group", h("legend", place.label), describe(schema), parts);
const describe = ({ description }) => description && h("small.muted", description);
const fixed = (value) => ({ element: null, read: () => value });

function editorFor(given, outer) {
  const schema = resolved(given, outer.definitions);
  const place = { ...outer, initial: outer.initial === undefined ? schema.default : outer.initial };
  if (place.path.length > DEEPEST) return jsonEditor(schema, place);
  if ("const" in schema || isNull(schema)) return fixed(schema.const ?? null);
  if (schema.enum) return selectEditor(schema, place, schema.enum.map((value) => [value, typeof value === "string" ? value : JSON.stringify(value)]));
  if (choicesOf(schema)) return unionEditor(schema, place);
  return (Object.hasOwn(EDITORS, schema.type) ? EDITORS[schema.type] : jsonEditor)(schema, place);
}

/** An editor with one control. `convert` turns its text into the value, or gives `undefined`. */
function single(schema, place, input, wanted, convert, ...notes) {
  const isBlank = () => !input.value.trim();
  function read() {
    const value = isBlank() ? undefined : convert(input.value);
    if (value !== undefined) return value;
    throw wrong(place, `needs ${wanted}`);
  }
  return { element: labelled(schema, place, input, notes), read, isBlank };
}

function textEditor(schema, place) {
  const input = schema.format ? h("input", { placeholder: EXAMPLES[schema.format] ?? schema.format }) : h("textarea", { rows: 1 });
  input.value = typeof place.initial === "string" ? place.initial : "";
  return single(schema, place, input, KINDS.string, (text) => text);
}

function numberEditor(schema, place) {
  // Not type=number, which drops letters without a word, and rounds long numbers.
  const input = h("input", { placeholder: KINDS[schema.type], autocomplete: "off", value: place.initial == null ? "" : JSON.stringify(place.initial) });
  const pattern = schema.type === "integer" ? /^-?\d+$/ : /^-?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
  function convert(typed) {
    const text = typed.trim();
    if (!pattern.test(text) || !Number.isFinite(Number(text))) return undefined;
    return /^-?\d+$/.test(text) ? parse(text.replace(/(?<=^-?)0+(?=\d)/, "")) : Number(text);
  }
  return single(schema, place, input, KINDS[schema.type], convert);
}

/** Starts with nothing chosen, unless there is a default, so that no answer is given by oversight. */
function selectEditor(schema, place, choices) {
  const option = ([value, name], n) => h("option", { value: n, selected: value === place.initial }, name);
  const select = h("select", h("option", { value: "" }, "Choose…"), choices.map(option));
  return single(schema, place, select, "a choice", (n) => choices[n][0]);
}

/** JSON where the text is JSON, and otherwise the text itself, unless it begins as JSON does. */
function jsonOrText(text) {
  try {
    return parse(text.trim());
  } catch {
    return /^\s*["[{]/.test(text) ? undefined : text;
  }
}

function kindOf(value) {
  if (value === null || typeof value === "boolean") return String(value);
  return KINDS[Array.isArray(value) ? "array" : value.rawJSON ? "number" : typeof value];
}

function jsonEditor(schema, place) {
  const input = h("textarea.mono", { rows: 1, spellcheck: "false", autocapitalize: "off", oninput: explain }), note = h("small.muted");
  function explain() {
    const value = jsonOrText(input.value);
    if (!input.value.trim()) fill(note, "Text, or any JSON value.");
    else fill(note, value === undefined ? "This is not complete JSON." : `This is sent as ${kindOf(value)}.`);
  }
  input.value = JSON.stringify(place.initial, null, 2) ?? "";
  explain();
  return single(schema, place, input, "text, or complete JSON", jsonOrText, note);
}

function unionEditor(schema, place) {
  const choices = choicesOf(schema).map((choice) => resolved(choice, place.definitions));
  const others = choices.filter((choice) => !isNull(choice));
  if (others.length === 1) return optional({ ...others[0], description: schema.description }, place, null);
  const name = (choice) => choice.title ?? ("const" in choice ? JSON.stringify(choice.const) : KINDS[choice.type] ?? "another value");
  const kind = selectEditor({}, { ...place, label: "Kind", initial: undefined }, choices.map((choice) => [choice, name(choice)]));
  const body = h("");
  let chosen = kind;
  kind.element.addEventListener("change", () => {
    chosen = kind.isBlank() ? kind : editorFor(kind.read(), { ...place, label: name(kind.read()), initial: undefined });
    fill(body, chosen !== kind && chosen.element);
  });
  return { element: group(schema, place, kind.element, body), read: () => chosen.read(), isBlank: kind.isBlank };
}

/** Reads as `otherwise` if it is left blank. A group is built only once its box is ticked. */
function optional(schema, place, otherwise) {
  if (!["object", "array"].includes(schema.type)) {
    const editor = editorFor(schema, { ...place, label: `${place.label} (optional)` });
    return { ...editor, read: () => (editor.isBlank?.() ? otherwise : editor.read()) };
  }
  let editor;
  const initial = place.initial === undefined ? schema.default : place.initial;
  const box = h("input", { type: "checkbox", checked: initial != null, onchange: draw }), body = h("");
  function draw() {
    fill(body, box.checked && (editor ??= editorFor(schema, { ...place, initial })).element);
  }
  draw();
  const element = h(".part", h("label.check", box, `${place.label} (optional)`), body);
  return { element, read: () => (box.checked ? editor.read() : otherwise), isBlank: () => !box.checked };
}

/** A field that is left out reads as `undefined`, and then takes its default. */
function fieldEditor(name, given, isRequired, outer) {
  const schema = resolved(given, outer.definitions), spaced = words(name);
  const place = inside(outer, name, given.title ?? spaced.charAt(0).toUpperCase() + spaced.slice(1), outer.initial?.[name]);
  if (isRequired) return editorFor(schema, place);
  if (!choicesOf(schema)?.some(isNull)) return optional(schema, place, undefined);
  const editor = editorFor(schema, place); // A default that has been cleared means null.
  return { ...editor, read: () => (editor.isBlank?.() && schema.default == null ? undefined : editor.read()) };
}

function objectEditor(schema, place) {
  if (!schema.properties) return dictEditor(schema, place);
  const fields = Object.entries(schema.properties).map(([name, part]) => [name, fieldEditor(name, part, schema.required?.includes(name), place)]);
  const read = () => Object.fromEntries(fields.map(([name, editor]) => [name, editor.read()]));
  return { element: group(schema, place, fields.map(([, editor]) => editor.element)), read };
}

/** Rows that can be added and removed. `make` gives the editor of a row, from its number and value. */
function rows(schema, place, initial, make) {
  const editors = new Set(), list = h(".rows");
  let made = 0;
  function add(value) {
    const editor = make(++made, value);
    const row = h(".entry", editor.element, button("", "Remove", () => (editors.delete(editor), row.remove())));
    editors.add(editor);
    return list.appendChild(row);
  }
  initial.forEach(add);
  const more = button("", "Add", () => add().querySelector("input, select, textarea, button").focus());
  more.ariaLabel = `Add to ${place.label}`;
  return { element: group(schema, place, list, more), read: () => [...editors].map((editor) => editor.read()) };
}

function listEditor(schema, place) {
  const initial = Array.isArray(place.initial) ? place.initial : [];
  const item = (part, n, value) => editorFor(part, inside(place, `item ${n}`, `Item ${n}`, value));
  if (!schema.prefixItems) return rows(schema, place, initial, (n, value) => item(schema.items, n, value));
  const parts = schema.prefixItems.map((part, n) => item(part, n + 1, initial[n]));
  return { element: group(schema, place, parts.map((part) => part.element)), read: () => parts.map((part) => part.read()) };
}

function dictEditor(schema, place) {
  const values = schema.additionalProperties ?? Object.values(schema.patternProperties ?? {})[0];
  const list = rows(schema, place, Object.entries(place.initial ?? {}), (n, initial = []) => {
    const key = editorFor({ type: "string", ...schema.propertyNames }, inside(place, `key ${n}`, `Key ${n}`, initial[0]));
    const value = editorFor(values, inside(place, `value ${n}`, `Value ${n}`, initial[1]));
    return { element: h(".pair", key.element, value.element), read: () => [String(key.read()), value.read()] };
  });
  function read() {
    const pairs = list.read(), twice = pairs.find(([key], n) => pairs.findIndex(([other]) => other === key) < n);
    if (twice) throw wrong(place, `has the key "${twice[0]}" twice`);
    return Object.fromEntries(pairs);
  }
  return { element: list.element, read };
}

const booleanEditor = (schema, place) => selectEditor(schema, place, [[true, "Yes"], [false, "No"]]);

const EDITORS = { string: textEditor, integer: numberEditor, number: numberEditor, boolean: booleanEditor, array: listEditor, object: objectEditor };
