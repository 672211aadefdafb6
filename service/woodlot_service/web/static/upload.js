// The forms that send a file: to keep it, to read it in another way, to apply a model to it, as outcomes, or as a model.

import { ask, postOnce, send } from "./api.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { cellsOf, valueOf, valuesOf } from "./fields.js";
import { attempt, leaveFor, onSubmit } from "./forms.js";
import { listItem } from "./messages.js";
import { setWhatIf } from "./what_if.js";

export function upload(form) {
  onFile(form, async (file) => {
    await leaveFor(`/ui/datasets/${(await store(form, file)).id}`);
  });
}

// The result is a new table. The earlier one stays, since a model or a job may have come from it.
export function reread(form) {
  const { id, name } = form.dataset;
  onSubmit(form, "Reading the file again…", async () => {
    const source = await (await send("GET", `/ui/datasets/${id}/source`)).blob();
    const dataset = await store(form, new File([source], name || "Untitled"));
    saveDraft(dataset.id, loadDraft(id));
    await leaveFor(`/ui/datasets/${dataset.id}`);
  });
}

// Before a file is read its columns are not known, so each is named in a box of its own.
export function moreTypes(list) {
  const blank = list.lastElementChild.cloneNode(true);
  list.addEventListener("input", ({ target }) => {
    if (!target.matches("input")) return;
    target.closest(".row").querySelector("select").dataset.column = JSON.stringify(target.value);
    if (list.lastElementChild.contains(target)) list.append(blank.cloneNode(true));
  });
}

export function apply(form) {
  const threshold = form.querySelector("[data-field=threshold]");
  threshold?.addEventListener("change", () => {
    const value = valueOf(threshold);
    setWhatIf("threshold", typeof value === "number" && value >= 0 && value <= 1 ? String(value) : "");
  });

  function queue(datasetId) {
    const options = form.querySelector("[data-options]");
    const request = { model_id: form.dataset.id, dataset_id: datasetId, ...(options && valuesOf(options)) };
    const log = form.querySelector("[data-log]");
    if (log) Object.assign(request, log.value ? { model_id: log.value } : { log: false });
    if ("keep" in form.dataset) request.keep = ["*"];
    if (threshold?.value) request.threshold = valueOf(threshold);
    return postOnce(form.dataset.address, request);
  }

  onFile(form, async (file) => {
    const dataset = await store(form, file);
    const job = await queue(dataset.id).catch(async (refusal) => {
      await discard(dataset.id);
      throw refusal;
    });
    await leaveFor(`/ui/jobs/${job.id}`);
  });
  onSubmit(form, "Checking the table…", async () => {
    await leaveFor(`/ui/jobs/${(await queue(valueOf(form.querySelector("[data-stored]")))).id}`);
  });
}

export function sendOutcomes(form) {
  const receipt = form.querySelector("[data-receipt]");
  const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  onFile(form, async (file) => {
    receipt.hidden = true;
    const { matched, unmatched, blank, warnings } = await ask("POST", form.dataset.address, fileBody(form, file));
    const sentences = [
      `${counted(matched, "outcome")} matched a prediction.`,
      unmatched && `${counted(unmatched, "outcome")} matched none, and will be kept in case it comes.`,
      blank && `${counted(blank, "row")} had no outcome.`,
    ];
    receipt.querySelector("p").textContent = sentences.filter(Boolean).join(" ");
    receipt.querySelector("ul").replaceChildren(...(await Promise.all(warnings.map(listItem))));
    receipt.classList.toggle("good", matched > 0);
    receipt.hidden = false;
    receipt.focus();
  });
}

export function importModel(form) {
  onSubmit(form, "Reading the model…", async () => {
    const body = new FormData();
    for (const [name, value] of Object.entries(valuesOf(form))) body.set(name, value);
    body.set("file", form.querySelector("[type=file]").files[0]);
    await leaveFor(`/ui/models/${(await ask("POST", "/models", body)).id}`);
  });
}

function store(form, file) {
  return ask("POST", "/datasets", fileBody(form, file));
}

function fileBody(form, file) {
  const body = new FormData();
  for (const [name, value] of Object.entries(valuesOf(form.querySelector("[data-reading]")))) body.set(name, value);
  const types = cellsOf(form).filter(([column, type]) => column && type);
  if (types.length) body.set("types", JSON.stringify(Object.fromEntries(types)));
  body.set("file", file);
  return body;
}

// Undoes the upload of a file that was then refused, so that trying again leaves no copies.
function discard(id) {
  return send("DELETE", `/datasets/${id}`).catch(() => {});
}

// The whole window takes a drop, since a near miss would make the browser open the file.
function onFile(form, work) {
  const zone = form.querySelector(".drop");
  const input = zone.querySelector("input");

  async function take([file, ...others]) {
    if (!file) return;
    await attempt(form, `Reading ${file.name}…`, async () => {
      if (others.length) throw new Error("Drop one file at a time.");
      await work(file);
    });
    input.value = ""; // So that the same file can be chosen again.
  }

  input.addEventListener("change", () => take(input.files));
  for (const type of ["dragover", "dragleave", "drop"]) {
    window.addEventListener(type, (event) => {
      event.preventDefault();
      zone.classList.toggle("is-over", type === "dragover");
      if (type === "drop") take(event.dataTransfer.files);
    });
  }
}
