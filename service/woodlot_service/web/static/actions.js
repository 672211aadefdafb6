// Buttons and short forms that make one request.

import { postOnce, send } from "./api.js";
import { showRelevant, valueOf, valuesOf } from "./fields.js";
import { leaveFor, onSubmit } from "./forms.js";
import { whatIf } from "./what_if.js";

export function act(form) {
  const { method, address, next, confirm: question } = form.dataset;
  onSubmit(form, "", async () => {
    if (question && !confirm(question)) return;
    await send(method, address);
    if (next) await leaveFor(next);
  });
}

// Posts the form's fields, and goes to the page of what they made.
export function create(form) {
  const { address, next, doing = "" } = form.dataset;
  onSubmit(form, doing, async () => {
    await leaveFor(next + (await postOnce(address, valuesOf(form))).id);
  });
}

// It starts from the threshold that was tried on the report.
export function copy(form) {
  showRelevant(form);
  form.querySelector("[name='threshold.value']:enabled").value = whatIf().threshold ?? "";
  form.addEventListener("change", () => showRelevant(form));
  create(form);
}

// Only changed fields are sent, so that another person's edit of the others is kept.
export function edit(form) {
  onSubmit(form, "", async () => {
    const changed = [...form.querySelectorAll("[name]")].filter((field) => field.value !== field.defaultValue);
    await send("PATCH", form.dataset.address, Object.fromEntries(changed.map((field) => [field.name, valueOf(field)])));
    await leaveFor(location.pathname);
  });
}

// Fetched rather than linked, so that an error shows beside the button.
export function save(form) {
  onSubmit(form, "Preparing the file…", async ({ value: format }) => {
    const reply = await send("GET", `${form.dataset.address}?format=${format}`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(await reply.blob());
    link.download = `${form.dataset.name}.${format}`;
    link.click();
  });
}

export function choose(form) {
  const update = () => {
    form.querySelector("button").disabled = form.querySelectorAll(":checked").length < 2;
  };
  form.addEventListener("change", update);
  window.addEventListener("pageshow", update);
}
