// Finds fields, and reads them into a request. A dotted name is a path, and an empty field is left out.

// A comma before exactly three digits may separate thousands, so it is sent as text for the service to reject.
const DECIMAL_COMMA = /^-?(0,\d+|\d+,(\d{1,2}|\d{4,}))$/;

// `data-json` marks a value that is parsed as JSON if it can be: 0.5 becomes a number, and sqrt stays text.
export function valueOf(field) {
  if (field.value === "") return null;
  if (!("json" in field.dataset)) return field.value;
  if (DECIMAL_COMMA.test(field.value)) return Number(field.value.replace(",", "."));
  try {
    return JSON.parse(field.value);
  } catch {
    return Number.isFinite(Number(field.value)) && field.value.trim() ? Number(field.value) : field.value;
  }
}

export function valuesOf(container) {
  const values = {};
  for (const field of container.querySelectorAll("[name]:enabled")) {
    if (field.value === "") continue;
    const path = field.name.split(".");
    const name = path.pop();
    path.reduce((owner, step) => (owner[step] ??= {}), values)[name] = valueOf(field);
  }
  return values;
}

// A column may be called anything, so its name is JSON in `data-column`, and never a field's name.
export function cellsOf(container) {
  const fields = container.querySelectorAll("[data-column]");
  return [...fields].map((field) => [JSON.parse(field.dataset.column), valueOf(field)]);
}

export function fieldOfColumn(name) {
  return [...document.querySelectorAll("[data-column]")].find((field) => JSON.parse(field.dataset.column) === name);
}

// The control for one column within a field of the request, such as its direction in `monotone`.
export function entryOf(name, column) {
  const entries = [...document.querySelectorAll("[data-entry-of]")];
  return entries.find(({ dataset }) => dataset.entryOf === name && JSON.parse(dataset.key) === column);
}

// `data-field` gives the API's name for a control or a heading that has no `name` of its own.
const nameOf = (field) => field.dataset.field ?? field.name;

// Several learners have fields of the same name, so the enabled ones come first.
function namedFields() {
  const fields = [...document.querySelectorAll("main :is([name]:not([type=hidden], button), [data-field])")];
  return fields.sort((a, b) => a.matches(":disabled") - b.matches(":disabled"));
}

export function fieldNamed(name) {
  return namedFields().find((field) => nameOf(field) === name);
}

export function labelOf(field) {
  const label = field.labels?.[0] ?? field;
  return (label.querySelector("span") ?? label).textContent.trim();
}

export function fieldLabels() {
  return Object.fromEntries(namedFields().map((field) => [nameOf(field), labelOf(field)]));
}

export function unfold(element) {
  for (const part of document.querySelectorAll("details")) part.open ||= part.contains(element);
}

// A message links to a field as #field:NAME, on this page or from another.
export function followFieldLinks() {
  const reveal = (hash) => {
    const field = hash.startsWith("#field:") && fieldNamed(hash.slice("#field:".length));
    if (!field) return;
    unfold(field);
    // A field that applies only to another choice is hidden, and that choice is shown instead.
    const shown = field.checkVisibility() ? field : (field.closest(".choice:not([hidden])") ?? field.form);
    shown.scrollIntoView({ block: "center" });
    field.focus({ preventScroll: true });
  };
  reveal(location.hash);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#field:']");
    if (!link) return;
    event.preventDefault();
    reveal(link.hash);
  });
}

// A part with `data-when` is shown and enabled only while that field has one of the values in `data-is`.
export function showRelevant(form) {
  for (const part of form.querySelectorAll("[data-when]")) {
    const field = form.elements[part.dataset.when];
    const value = field.matches(":disabled") ? "" : field.value;
    part.hidden = part.disabled = !part.dataset.is.split(" ").includes(value);
    if (part.hidden && part.selected) part.parentElement.selectedIndex = 0;
  }
}
