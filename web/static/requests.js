// Sends requests to the service, and shows why one failed.

// Gives the reply, or throws an Error with the service's reason and the HTTP status.
export async function send(address, method = "GET", body = undefined) {
  const headers = body ? { "content-type": "application/json" } : {};
  const reply = await fetch(address, { method, headers, body }).catch(() => null);
  if (!reply) throw new Error("The service is not answering.");
  if (reply.ok) return reply;
  const text = await reply.text();
  const reason = reply.headers.get("content-type")?.includes("json")
    ? JSON.parse(text).error?.message
    : new DOMParser().parseFromString(text, "text/html").getElementById("reason")?.textContent;
  throw Object.assign(new Error(reason ?? `The service answered with the status ${reply.status}.`), { status: reply.status });
}

// The login opens in another tab, so that what was typed and chosen here is kept.
export function showError(element, error) {
  element.hidden = false;
  if (error.status !== 401) return element.replaceChildren(error.message);
  const link = Object.assign(document.createElement("a"), { href: "/login", target: "_blank", text: "Log in" });
  element.replaceChildren("Your login has expired. ", link, " in a new tab, then try again here: nothing is lost.");
}
