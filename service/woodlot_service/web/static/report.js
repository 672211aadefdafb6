// A report's controls. The server renders each fragment again, so no metric is formatted here.

import { send } from "./api.js";
import { valuesOf } from "./fields.js";
import { checkFields, keepingUp } from "./forms.js";
import { setWhatIf, whatIf } from "./what_if.js";

const RANGES = {
  threshold: [(value) => value >= 0 && value <= 1, "“Threshold” must be a number from 0 to 1, so 0.15 is 15%."],
  beta: [(value) => value > 0, "“Beta” must be a number above 0."],
};

async function fetchHtml(form, query) {
  const reply = await send("GET", `${form.dataset.address}?${new URLSearchParams(query)}`);
  return reply.text();
}

export function decide(form) {
  // Only changed values are sent, because the inputs show the model's threshold rounded.
  const asked = whatIf();
  let beforeTyping = { ...asked };

  const update = keepingUp(form, async () => {
    // Once for each request, since browsers limit how often the address may change.
    for (const name of Object.keys(RANGES)) setWhatIf(name, asked[name]);
    const parts = new DOMParser().parseFromString(await fetchHtml(form, asked), "text/html");
    for (const part of parts.body.children) {
      document.getElementById(part.id).replaceChildren(...part.childNodes);
    }
    checkFields(form);
  });

  function set(name, value, source) {
    if (value) asked[name] = value;
    else delete asked[name];
    for (const field of form.querySelectorAll(`[data-for=${name}]`)) {
      if (field === source) continue;
      field.value = Number(Number(value || field.closest(".slider").dataset.own).toPrecision(4));
      field.setCustomValidity("");
    }
    update();
  }

  form.addEventListener("focusin", () => (beforeTyping = { ...asked }));
  form.addEventListener("input", ({ target }) => {
    const { for: name } = target.dataset;
    const [allows, rule] = RANGES[name];
    const isUsable = allows(target.valueAsNumber);
    const isEmpty = !target.value && !target.validity.badInput;
    target.setCustomValidity(isUsable || isEmpty ? "" : `${rule} The counts below do not use what you typed.`);
    // While an invalid 15 is typed, the input briefly holds a valid 1. So restore the value from before typing.
    set(name, isUsable ? String(target.valueAsNumber) : isEmpty ? "" : beforeTyping[name], target);
  });
  document.getElementById("decision").addEventListener("click", ({ target }) => {
    if (!("threshold" in target.dataset)) return;
    form.querySelector("#threshold").focus({ preventScroll: true }); // The update removes the focused button.
    set("threshold", target.dataset.threshold);
  });
}

export function redraw(form) {
  const update = keepingUp(form, async () => {
    checkFields(form);
    document.getElementById("tree").innerHTML = await fetchHtml(form, valuesOf(form));
  });
  form.addEventListener("change", update);
}
