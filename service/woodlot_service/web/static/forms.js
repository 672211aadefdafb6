// Runs a form's work, and shows in the form that it is busy or what went wrong.

import { labelOf, unfold } from "./fields.js";
import { renderMessage } from "./messages.js";

export async function attempt(form, doing, work) {
  if (form.ariaBusy === "true") return;
  const status = form.querySelector("[role=status]");
  form.ariaBusy = "true";
  status.textContent = doing;
  clearProblem(form);
  try {
    await work();
  } catch (error) {
    const problem = await renderMessage(error, form);
    status.textContent = ""; // Emptying it moves the form up, so it must come before the scroll.
    showProblem(form, problem);
  } finally {
    form.ariaBusy = "false";
    status.textContent = "";
  }
}

export function onSubmit(form, doing, work) {
  form.noValidate = true; // `checkFields` does it, so that every error is shown in the same way.
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, doing, async () => {
      checkFields(form);
      await work(event.submitter);
    });
  });
}

// For controls that change faster than the service answers: the last change is always shown.
export function keepingUp(form, work) {
  let isStale = false;
  const run = async () => {
    isStale = true;
    while (isStale && form.ariaBusy !== "true") {
      isStale = false;
      await attempt(form, "", work);
    }
  };
  form.noValidate = true;
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    run();
  });
  return run;
}

export function checkFields(form) {
  const field = form.querySelector(":is(input, select):invalid");
  if (!field) return;
  const { valueMissing, patternMismatch, customError } = field.validity;
  let message = `“${labelOf(field)}”: ${patternMismatch ? field.title : field.validationMessage}`;
  if (valueMissing) message = `“${labelOf(field)}” is required.`;
  if (customError) message = field.validationMessage;
  throw Object.assign(new Error(message), { field });
}

// Awaiting this keeps a form busy until the next page is there, so a second click does nothing.
export function leaveFor(address) {
  location.assign(address);
  return new Promise((resolve) => window.addEventListener("pageshow", resolve, { once: true }));
}

function clearProblem(form) {
  const alert = form.querySelector("[role=alert]");
  alert.replaceChildren();
  form.querySelector("[role=status]").after(alert);
  for (const field of form.querySelectorAll("[aria-invalid]")) {
    field.removeAttribute("aria-invalid");
    field.removeAttribute("aria-describedby");
  }
}

function showProblem(form, { nodes, field }) {
  const alert = form.querySelector("[role=alert]");
  const holder = field?.form === form && field.matches(":enabled") && field.closest(".field, .slider");
  if (holder) {
    alert.id ||= `problem-${[...document.forms].indexOf(form)}`;
    field.setAttribute("aria-invalid", "true");
    field.setAttribute("aria-describedby", alert.id);
    holder.append(alert);
    unfold(field);
  }
  alert.replaceChildren(...nodes);
  (holder || alert).scrollIntoView({ block: "nearest" });
  // The focus is not taken from a field that the user has gone on to.
  if (holder && !document.activeElement.matches("input, select, textarea")) field.focus({ preventScroll: true });
}
