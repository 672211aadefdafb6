// Fills in the training form from an earlier model's request.

import { entryOf, fieldNamed } from "./fields.js";

const isObject = (value) => value?.constructor === Object;
const isEmpty = (value) => value == null || (typeof value === "object" && !Object.keys(value).length);

// `changed` is told of each field that is set. Returns the settings for which the form has no control.
export function fillIn(form, request, features, changed) {
  const { ignore, features: used, candidates, monotone, orders, ...rest } = request;
  const carried = {};

  function put(field, value) {
    if (field.type === "checkbox") field.checked = value;
    else {
      const isPlain = typeof value === "string" && !(field.options && "json" in field.dataset);
      const text = isPlain ? value : JSON.stringify(value);
      if (field.options && ![...field.options].some((option) => option.value === text)) field.add(new Option(value, text));
      field.value = text;
    }
    changed(field);
  }

  // A choice comes before its settings, whose fields it enables.
  function putAll(path, value) {
    const field = fieldNamed(path);
    if (field?.name && field.form === form && field.matches(":enabled")) return put(field, value);
    if (!isObject(value)) return void (path.includes(".") || (carried[path] = value));
    const leading = ([name]) => ["name", "method"].includes(name);
    const parts = Object.entries(value).sort((a, b) => leading(b) - leading(a));
    for (const [name, part] of parts) if (part != null) putAll(`${path}.${name}`, part);
  }

  for (const name of ["objective", "resampler"]) if (typeof rest[name] === "string") rest[name] = { name: rest[name] };
  if (rest.objective?.name === "auto") delete rest.objective;
  rest.refit ??= rest.validation?.refit;
  if (rest.threshold) rest.threshold = { method: "beta" in rest.threshold ? "f_beta" : "fixed", ...rest.threshold };
  for (const name of new Set(["target", "task", "algorithm", ...Object.keys(rest)])) {
    if (isEmpty(rest[name])) continue;
    if (name === "search") carried.search = rest.search;
    else putAll(name, rest[name]);
  }
  for (const [name, byColumn] of Object.entries({ monotone, orders })) {
    for (const [column, value] of Object.entries(byColumn ?? {})) {
      const entry = entryOf(name, column);
      if (entry) put(entry, name === "orders" ? value.join("\n") : value);
      else carried[name] = { ...carried[name], [column]: value };
    }
  }
  for (const box of features) {
    const column = JSON.parse(box.dataset.feature);
    if (ignore?.includes(column) || used?.includes(column) === false) put(box, false);
  }
  if (used) put(form.querySelector("[data-field=features]"), true);

  // The form can only add plain rivals to the request's own learner.
  const rivals = [...form.querySelectorAll("[data-rival]:enabled")];
  const [own, ...others] = candidates ?? [{}];
  const boxes = others.map((each) => rivals.find((box) => JSON.stringify(JSON.parse(box.dataset.rival)) === JSON.stringify(each)));
  if (isEmpty(own) && boxes.every(Boolean)) for (const box of boxes) put(box, true);
  else carried.candidates = candidates;

  const names = Object.keys(carried);
  if (names.length) form.querySelector("[data-carried]").textContent = `These settings of it are kept too: ${names.join(", ")}.`;
  return carried;
}
