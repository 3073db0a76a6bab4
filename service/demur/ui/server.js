// Calls to the server, and who it takes us for.

const PATIENCE_MS = 10_000;
const MOST_IN_A_PAGE = 1000;

let me = null;
const may = (...roles) => roles.some((role) => me?.roles.includes(role));
const isVerified = (it) => it.via === "key" || it.via === "proxy";

// Paths are relative, so that the page also works under a proxy's prefix.
async function api(path, query = {}, body = null) {
  const key = sessionStorage.getItem("demur-key");
  const headers = { "content-type": "application/json" };
  // A header is bytes, and the server compares the key's UTF-8.
  if (key) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const pairs = Object.entries(query).flatMap(([name, values]) => [values].flat().map((it) => [name, it]));
  const search = new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
  const options = { headers, cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const response = await fetch(`v1/${path}${search.size ? "?" : ""}${search}`, options).catch((error) => {
    throw new Error(error.name === "TimeoutError" ? "The server didn't answer in time." : "The server can't be reached.");
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  const fromProxy = [401, 403].includes(response.status) ? "Reload the page to sign on again. Your note is kept." : `The server's answer (${response.status}) can't be read.`;
  const error = new Error(content?.error ?? fromProxy);
  throw Object.assign(error, { status: response.status });
}

const modelPath = (name, end) => `models/${encodeURIComponent(name)}/${end}`;

// The first `limit` of a list that comes in pages.
async function listed(path, field, query, limit) {
  const items = [];
  let after = null;
  do {
    const page = await api(path, { ...query, after, limit: Math.min(limit - items.length, MOST_IN_A_PAGE) });
    items.push(...page[field]);
    after = page.next;
  } while (after && items.length < limit);
  return { items, more: Boolean(after) };
}

// Gives null for a call that a later one has overtaken.
function latestOnly() {
  let calls = 0;
  return async (call) => {
    const own = ++calls;
    const answer = await call;
    return own === calls ? answer : null;
  };
}

// Of "key=value, key=value".
const pairsIn = (text) => text.split(/,(?=[^,=]+=)/).map((it) => it.trim()).filter(Boolean);
