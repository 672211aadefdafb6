// Shows the API's errors and warnings. The server renders them, in messages.py.

import { ask } from "./api.js";
import { entryOf, fieldLabels, fieldNamed, fieldOfColumn } from "./fields.js";

// Resolves to the nodes to show, and to the field at fault if the form has it enabled.
export async function renderMessage({ message, code, field }, form) {
  const asItIs = { nodes: [message], field };
  if (!code) return asItIs; // The page's own message.
  const headers = { "Woodlot-Message": encodeURIComponent(message), "Woodlot-Labels": new URLSearchParams(fieldLabels()) };
  const reply = await ask("GET", `/ui/message?code=${code}`, undefined, headers).catch(() => null);
  if (!reply) return asItIs;
  const template = Object.assign(document.createElement("template"), { innerHTML: reply.html });
  const named = reply.fields.flatMap((name) => [entryOf(name, reply.column), fieldNamed(name)]);
  const suspects = [...named, fieldOfColumn(reply.column)];
  return { nodes: [template.content], field: suspects.find((each) => each?.form === form && each?.matches(":enabled")) };
}

export async function listItem(message) {
  const item = document.createElement("li");
  item.append(...(await renderMessage(message)).nodes);
  return item;
}
