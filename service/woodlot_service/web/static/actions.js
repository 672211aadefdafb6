// Buttons that make one request.

import { send } from "./api.js";
import { leaveFor, onSubmit } from "./forms.js";

export function act(form) {
  const { method, address, next, confirm: question } = form.dataset;
  onSubmit(form, "", async () => {
    if (question && !confirm(question)) return;
    await send(method, address);
    if (next) await leaveFor(next);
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
