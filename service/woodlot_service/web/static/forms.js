// Runs a form's work, and shows in the form that it is busy or what went wrong.

import { sentence } from "./messages.js";

export async function attempt(form, doing, work) {
  if (form.ariaBusy === "true") return;
  const status = form.querySelector("[role=status]");
  const alert = form.querySelector("[role=alert]");
  form.ariaBusy = "true";
  status.textContent = doing;
  alert.textContent = "";
  try {
    await work();
  } catch (error) {
    alert.textContent = sentence(error.message);
    alert.scrollIntoView({ block: "nearest" });
  } finally {
    form.ariaBusy = "false";
    status.textContent = "";
  }
}

export function onSubmit(form, doing, work) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, doing, () => work(event.submitter));
  });
  // A browser cannot point at a faulty field that is folded away.
  const unfold = ({ target }) => {
    for (const part of form.querySelectorAll("details")) part.open ||= part.contains(target);
  };
  form.addEventListener("invalid", unfold, true);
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
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    run();
  });
  return run;
}
