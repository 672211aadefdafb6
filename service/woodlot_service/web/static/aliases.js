// Moves or removes an alias, provided that it is still as the page shows it.

import { ask, send } from "./api.js";
import { leaveFor, onSubmit } from "./forms.js";
import { listItem } from "./messages.js";

// `shown` has the ids that the page named. `expected_model_id` alone would miss an alias that was
// created since, or one that would now roll back to another model.
async function change(name, shown, method, address, fields) {
  const changed = new Error(`“${name}” has changed since this page was loaded, so nothing was done. Reload the page to see what it serves now.`);
  const alias = await ask("GET", `/aliases/${name}`).catch((error) => {
    if (error.code !== "alias_not_found") throw error;
    return {};
  });
  if (Object.entries(shown).some(([key, id]) => alias[key] !== id)) throw changed;
  await send(method, address, fields && { ...fields, expected_model_id: shown.model_id }).catch((error) => {
    throw error.code === "alias_moved" ? changed : error;
  });
  await leaveFor("/ui/models");
}

const noteOf = (form) => form.elements.note.value || undefined;

export function promote(form) {
  const { alias, anyway } = form.elements;
  const refusal = form.querySelector("[data-refusal]");
  const notes = [...form.querySelectorAll("[data-serves]")];
  const noteOfAlias = () => notes.find((note) => note.dataset.alias === alias.value);

  function showServed() {
    for (const note of notes) note.hidden = note !== noteOfAlias();
    refusal.hidden = true;
  }

  showServed();
  alias.addEventListener("input", showServed);
  // Enter would press the first button, whichever model was meant.
  form.addEventListener("keydown", (event) => {
    const isAmbiguous = form.querySelectorAll("button:not([name=anyway])").length > 1;
    if (event.key === "Enter" && event.target.matches("input") && isAmbiguous) event.preventDefault();
  });
  onSubmit(form, "", async (button) => {
    const name = alias.value;
    const fields = { model_id: button.value, force: button === anyway, note: noteOf(form) };
    refusal.hidden = true;
    try {
      await change(name, { model_id: noteOfAlias()?.dataset.serves }, "PUT", `/aliases/${name}`, fields);
    } catch (error) {
      if (error.code !== "incompatible_model") throw error;
      const causes = await Promise.all(error.causes.map((message) => listItem({ message, code: error.code })));
      if (alias.value !== name) return; // The confirmation would be for a name that was not checked.
      refusal.querySelector("bdi").textContent = name;
      refusal.querySelector("ul").replaceChildren(...causes);
      anyway.value = button.value;
      refusal.hidden = false;
      refusal.focus();
    }
  });
}

export function rollBack(form) {
  const { alias, model, previous, confirm: question } = form.dataset;
  onSubmit(form, "", async () => {
    if (!confirm(question)) return;
    const shown = { model_id: model, previous_model_id: previous };
    await change(alias, shown, "POST", `/aliases/${alias}/rollback`, { note: noteOf(form) });
  });
}

export function removeAlias(form) {
  const { alias, model, confirm: question } = form.dataset;
  onSubmit(form, "", async () => {
    if (confirm(question)) await change(alias, { model_id: model }, "DELETE", `/aliases/${alias}`);
  });
}
