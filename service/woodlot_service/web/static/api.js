// Calls the service. Every failure becomes an error whose message can be shown.

export async function send(method, address, body) {
  const isJson = body !== undefined && !(body instanceof FormData);
  const reply = await fetch(address, {
    method,
    body: isJson ? JSON.stringify(body) : body,
    headers: isJson ? { "Content-Type": "application/json" } : {},
  }).catch(() => {
    throw new Error("the service did not answer; check that it is running, and try again");
  });
  if (reply.ok) return reply;
  if (reply.status === 401) location.reload(); // Which leads to the sign-in page, and back.
  const problem = await reply.json().catch(() => ({}));
  const message = problem.detail ?? `the service answered ${reply.status} ${reply.statusText}`;
  throw Object.assign(new Error(message), { code: problem.code, causes: problem.causes });
}

export async function ask(method, address, body) {
  return (await send(method, address, body)).json();
}
