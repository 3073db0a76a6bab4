// Calls to the server, and who it takes us for.

const PATIENCE_MS = 10_000;
const MOST_IN_A_PAGE = 1000;

let me = null;
const may = (...roles) => roles.some((role) => me?.roles.includes(role));
const isVerified = (person) => person.via === "key" || person.via === "proxy";

// Paths are relative, so that the page also works under a proxy's prefix.
async function api(path, query = {}, body = null) {
  const options = {
    headers: requestHeaders(),
    cache: "no-store",
    signal: AbortSignal.timeout(PATIENCE_MS),
  };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const response = await fetch(`v1/${path}${queryString(query)}`, options).catch((error) => {
    const timedOut = error.name === "TimeoutError";
    throw new Error(
      timedOut ? "The server didn't answer in time." : "The server can't be reached.",
    );
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  const error = new Error(content?.error ?? proxyProblem(response.status));
  error.status = response.status;
  throw error;
}

function requestHeaders() {
  const headers = { "content-type": "application/json" };
  const key = sessionStorage.getItem("demur-key");
  // A header is bytes, and the server compares the key's UTF-8.
  if (key) {
    headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  }
  return headers;
}

// An array repeats its key, and an empty value is left out.
function queryString(query) {
  const search = new URLSearchParams();
  for (const [name, values] of Object.entries(query)) {
    for (const value of [values].flat()) {
      if (value != null && value !== "") search.append(name, value);
    }
  }
  return search.size ? `?${search}` : "";
}

// Explains an answer that isn't our server's JSON, and so most likely comes from a proxy.
function proxyProblem(status) {
  if (status === 401 || status === 403) {
    return "Reload the page to sign on again. Your note is kept.";
  }
  return `The server's answer (${status}) can't be read.`;
}

const modelPath = (name, end) => `models/${encodeURIComponent(name)}/${end}`;

// Fetches the first `limit` items of a list that comes in pages.
async function listed(path, field, query, limit) {
  const items = [];
  let after = null;
  do {
    const page = await api(path, {
      ...query,
      after,
      limit: Math.min(limit - items.length, MOST_IN_A_PAGE),
    });
    items.push(...page[field]);
    after = page.next;
  } while (after && items.length < limit);
  return { items, more: Boolean(after) };
}

// Makes a function that awaits a call, and gives null for one that a later one has overtaken.
function latestOnly() {
  let calls = 0;
  return async (call) => {
    const turn = ++calls;
    const answer = await call;
    return turn === calls ? answer : null;
  };
}

// Splits "key=value, key=value" into its pairs.
const pairsIn = (text) =>
  text
    .split(/,(?=[^,=]+=)/)
    .map((pair) => pair.trim())
    .filter(Boolean);
