// Calls the service. An error response is thrown with the API's `code`, for messages.js to render.

export async function send(method, address, body, headers = {}) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const reply = await fetch(address, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: { Accept: "*/*, application/problem+json", ...(isJson && { "Content-Type": "application/json" }), ...headers },
  }).catch(() => {
    throw new Error("The service did not answer. Check that it is running, and try again.");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) location.reload(); // The reload redirects to the sign-in page.
  const { code, detail, causes } = await reply.json().catch(() => ({}));
  // This error has no `code`, so that rendering it sends no further request to a busy service.
  if (code === "too_busy") throw new Error(busy(Number(reply.headers.get("Retry-After"))));
  const message = detail ?? `The service answered ${reply.status} ${reply.statusText}.`;
  throw Object.assign(new Error(message), { code, causes });
}

export async function ask(method, address, body, headers) {
  return (await send(method, address, body, headers)).json();
}

// Idempotency keys by request. If a reply is lost, a retry reuses the key and gets the first result.
const unanswered = new Map();

export async function postOnce(address, request) {
  const text = JSON.stringify([address, request]);
  if (!unanswered.has(text)) unanswered.set(text, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const made = await ask("POST", address, request, { "Idempotency-Key": unanswered.get(text) });
  unanswered.delete(text);
  return made;
}

function busy(seconds) {
  const wait = seconds > 1 ? `about ${seconds} seconds` : "a moment";
  return `The service is busy with other work just now. Nothing was lost, so please try again in ${wait}.`;
}
