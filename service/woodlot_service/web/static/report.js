// A report's controls. The service draws each part anew, so the page formats no figure itself.

import { send } from "./api.js";
import { valuesOf } from "./fields.js";
import { keepingUp } from "./forms.js";

async function fetchHtml(form, query) {
  const reply = await send("GET", `${form.dataset.address}?${new URLSearchParams(query)}`);
  return reply.text();
}

export function decide(form) {
  // Only what was moved: the fields show the model's own threshold rounded.
  const asked = {};
  const update = keepingUp(form, async () => {
    const parts = new DOMParser().parseFromString(await fetchHtml(form, asked), "text/html");
    for (const part of parts.body.children) {
      document.getElementById(part.id).replaceChildren(...part.childNodes);
    }
  });

  function set(name, value, source) {
    if (value) asked[name] = value;
    else delete asked[name];
    for (const field of form.querySelectorAll(`[data-for=${name}]`)) {
      if (field !== source) field.value = value ? Number(Number(value).toPrecision(4)) : field.defaultValue;
    }
    for (const link of document.querySelectorAll("[data-what-if]")) {
      const carried = Object.entries(asked).filter(([key]) => link.dataset.whatIf.includes(key));
      link.search = new URLSearchParams(carried);
    }
    update();
  }

  form.addEventListener("input", ({ target }) => {
    const { for: name } = target.dataset;
    const isUsable = target.validity.valid && (name === "threshold" || target.valueAsNumber > 0);
    if (target.value && isUsable) set(name, target.value, target);
  });
  document.getElementById("decision").addEventListener("click", ({ target }) => {
    if (!("threshold" in target.dataset)) return;
    form.querySelector("#threshold").focus({ preventScroll: true }); // The button is about to go.
    set("threshold", target.dataset.threshold);
  });
}

export function redraw(form) {
  const update = keepingUp(form, async () => {
    document.getElementById("tree").innerHTML = await fetchHtml(form, valuesOf(form));
  });
  form.addEventListener("change", () => form.reportValidity() && update());
}
