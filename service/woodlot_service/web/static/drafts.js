// Keeps what was entered in a table's training form, for as long as the browser's tab is open.

const storageKey = (datasetId) => `training-form:${datasetId}`;

export function loadDraft(datasetId) {
  try {
    return JSON.parse(sessionStorage.getItem(storageKey(datasetId)));
  } catch {
    return null; // The browser may forbid storage.
  }
}

export function saveDraft(datasetId, draft) {
  try {
    sessionStorage.setItem(storageKey(datasetId), JSON.stringify(draft));
  } catch {
    // The form works without it.
  }
}
