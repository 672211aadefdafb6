// The training form.

import { postOnce } from "./api.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { showRelevant, unfold, valueOf, valuesOf } from "./fields.js";
import { leaveFor, onSubmit } from "./forms.js";
import { fillIn } from "./retrain.js";

export function train(form) {
  const { dataset_id: dataset, target, task, positive_class: positive } = form.elements;
  const targets = JSON.parse(form.dataset.targets);
  const features = [...document.querySelectorAll("[data-feature]")];
  const fields = [...form.querySelectorAll("input:not([type=hidden]), select, textarea"), ...features];
  const entries = [...form.querySelectorAll("[data-entry-of]")];
  const columnOf = (box) => JSON.parse(box.dataset.feature);
  const earlier = form.dataset.request && JSON.parse(form.dataset.request);
  const draft = (!earlier && loadDraft(dataset.value)) || {};

  // Learners share the names of their settings, and each target has its own task and labels.
  function keyOf(field) {
    const owners = field === task || field === positive ? [target.value] : [];
    for (let part = field; (part = part.parentElement.closest("[data-when]")); ) owners.push(part.dataset.is);
    return JSON.stringify([field.name, field.dataset, owners]);
  }

  function restore(field) {
    const value = draft[keyOf(field)];
    if (value === undefined) return;
    if (field.type === "checkbox") field.checked = value;
    // A table that was read again may no longer offer the same choice.
    else if (!field.options || [...field.options].some((option) => option.value === value && !option.disabled)) field.value = value;
  }

  function suitTarget() {
    const chosen = targets.find(([name]) => name === valueOf(target));
    const [name, tasks, labels] = chosen ?? [null, ["binary"], []];
    for (const option of task.options) option.hidden = option.disabled = !tasks.includes(option.value);
    task.value = tasks[0];
    const options = labels.map((label) => new Option(label, JSON.stringify(label)));
    positive.replaceChildren(new Option("Automatic (yes, or the rarer)", ""), ...options);
    task.closest(".field").hidden = positive.closest(".field").hidden = !chosen;
    for (const box of features) box.disabled = box.hidden = columnOf(box) === name;
    for (const entry of entries) entry.disabled = entry.closest(".field").hidden = JSON.parse(entry.dataset.key) === name;
    restore(task);
    restore(positive);
  }

  // Restores a chosen learner that an earlier task had disabled, once the task allows it again.
  function suitChoices() {
    showRelevant(form);
    for (const field of fields) if (field.options) restore(field);
    showRelevant(form);
  }

  function remember({ target: field }) {
    if (!fields.includes(field)) return;
    draft[keyOf(field)] = field.type === "checkbox" ? field.checked : field.value;
    saveDraft(dataset.value, draft);
    if (field === target) suitTarget();
    if (field.options) suitChoices();
  }

  fields.forEach(restore);
  suitTarget();
  suitChoices();
  const carried = earlier ? fillIn(form, earlier, features, (field) => remember({ target: field })) : {};
  // Open the sections that hold restored values, so that nothing is submitted unseen.
  for (const field of fields) {
    if (draft[keyOf(field)] && field.matches(":enabled")) unfold(field);
  }
  document.addEventListener("input", remember);
  document.addEventListener("change", remember);

  onSubmit(form, "Checking the request…", async () => {
    // Settings that have no control were chosen for the earlier model's target.
    const typed = valuesOf(form);
    const request = { ...(typed.target === earlier?.target && carried), ...typed };
    for (const entry of entries.filter((each) => each.matches(":enabled") && each.value.trim())) {
      const { entryOf: name, key } = entry.dataset;
      const lines = entry.value.split("\n").filter((line) => line.trim());
      request[name] = { ...request[name], [JSON.parse(key)]: name === "orders" ? lines : entry.value };
    }
    const usable = features.filter((box) => !box.disabled);
    request.ignore = usable.filter((box) => !box.checked).map(columnOf);
    if (form.querySelector("[data-field=features]").checked) {
      const group = request.validation.method === "group" ? request.validation.column : null;
      const ticked = usable.filter((box) => box.checked).map(columnOf);
      const names = ticked.filter((name) => ![request.weight, request.exposure, group].includes(name));
      if (names.length) request.features = names;
    }
    const rivals = [...form.querySelectorAll("[data-rival]:checked:enabled")]
      .map((box) => JSON.parse(box.dataset.rival))
      .filter((rival) => rival.algorithm !== request.algorithm);
    if (rivals.length) request.candidates = [{}, ...rivals];
    await leaveFor(`/ui/jobs/${(await postOnce("/train", request)).id}`);
  });
}
