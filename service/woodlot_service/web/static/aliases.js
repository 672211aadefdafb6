// Moves an alias, provided that it still serves the model that it did when the page was loaded.

import { send } from "./api.js";
import { onSubmit } from "./forms.js";
import { sentence } from "./messages.js";

async function move(form, name, method, address, fields) {
  const note = form.elements.note.value || undefined;
  await send(method, address, { ...fields, note }).catch((error) => {
    if (error.code !== "alias_moved") throw error;
    throw new Error(`“${name}” has changed since this page was loaded, so nothing was done. Reload the page to see what it serves now`);
  });
  location.assign("/ui/models");
}

export function promote(form) {
  const { alias, anyway } = form.elements;
  const refusal = form.querySelector("[data-refusal]");
  alias.addEventListener("input", () => (refusal.hidden = true));
  // Enter would press the first button, whichever model was meant.
  form.addEventListener("keydown", (event) => {
    const isAmbiguous = form.querySelectorAll("button:not([name=anyway])").length > 1;
    if (event.key === "Enter" && event.target.matches("input") && isAmbiguous) event.preventDefault();
  });
  onSubmit(form, "", async (button) => {
    const name = alias.value;
    const served = [...alias.list.options].find((option) => option.value === name)?.dataset.model;
    const fields = { model_id: button.value, expected_model_id: served, force: button === anyway };
    refusal.hidden = true;
    try {
      await move(form, name, "PUT", `/aliases/${name}`, fields);
    } catch (error) {
      if (error.code !== "incompatible_model") throw error;
      if (alias.value !== name) return; // The confirmation would be for a name that was not checked.
      const item = (cause) => Object.assign(document.createElement("li"), { textContent: sentence(cause) });
      refusal.querySelector("bdi").textContent = name;
      refusal.querySelector("ul").replaceChildren(...error.causes.map(item));
      anyway.value = button.value;
      refusal.hidden = false;
      refusal.focus();
    }
  });
}

export function rollBack(form) {
  const { alias, model, confirm: question } = form.dataset;
  onSubmit(form, "", async () => {
    if (!confirm(question)) return;
    await move(form, alias, "POST", `/aliases/${alias}/rollback`, { expected_model_id: model });
  });
}
