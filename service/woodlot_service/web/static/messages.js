// The API's messages as sentences, as formats.py writes those that come with the page.

const LABELS = new Map(Object.entries(JSON.parse(document.body.dataset.fieldLabels)));

export function sentence(message) {
  const text = message.replace(/`([a-z_.]+)`/g, (_, name) => `“${LABELS.get(name) ?? name}”`);
  return text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}
