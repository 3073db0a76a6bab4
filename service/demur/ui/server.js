// Calls to the server, and who it takes us for.

// Of silence, and not of the whole call: a large picture takes long on a slow line.
const PATIENCE_MS = 10_000;
const MOST_IN_A_PAGE = 1000;

let me = null;
const may = (...roles) => roles.some((role) => me?.roles.includes(role));
const isVerified = (person) => person.via === "key" || person.via === "proxy";

// Where no key or proxy names the person, they type a name, and the record marks it as such.
const typedName = () => $("reviewer").value.replace(/[\p{C}\p{Z}]+/gu, " ").trim();
function keepName(name) {
  if ($("reviewer").value !== name) $("reviewer").value = name; // which would move the cursor
  localStorage.setItem("demur-reviewer", name);
}

// Names who made a halt or an event. The server puts a stand-in where no name was typed.
function nameOnRecord({ who, via }) {
  const standIn = { "no-key": "anonymous", "shared-key": "DEMUR_API_KEY" }[via];
  return standIn && who !== standIn ? `${who} (name not verified)` : who;
}

// Paths are relative, so that the page also works under a proxy's prefix.
// `onProgress` gets the share of the answer that has come, and `signal` can give the call up.
async function api(path, query = {}, body = null, { onProgress, signal } = {}) {
  const options = { headers: requestHeaders(), cache: "no-store" };
  if (body) Object.assign(options, { method: "POST", body: JSON.stringify(body) });
  const url = `v1/${path}${queryString(query)}`;
  const { response, text } = await download(url, options, onProgress, signal);
  const content = parsed(text);
  if (response.ok && content) return content;
  const error = new Error(content?.error ?? proxyProblem(response.status));
  error.status = response.status;
  throw error;
}

async function download(url, options, onProgress, signal) {
  const silence = new AbortController();
  let timer;
  function waitAfresh() {
    clearTimeout(timer);
    timer = setTimeout(() => silence.abort(), PATIENCE_MS);
  }
  try {
    waitAfresh();
    const either = AbortSignal.any([silence.signal, signal].filter(Boolean));
    const response = await fetch(url, { ...options, signal: either });
    const size = Number(response.headers.get("content-length"));
    let received = 0;
    const watcher = new TransformStream({
      transform(part, output) {
        waitAfresh();
        received += part.length;
        if (received < size) onProgress?.(received / size);
        output.enqueue(part);
      },
    });
    return { response, text: await new Response(response.body?.pipeThrough(watcher)).text() };
  } catch {
    throw new Error(
      silence.signal.aborted ? "The server didn't answer in time." : "The server can't be reached.",
    );
  } finally {
    clearTimeout(timer);
  }
}

// Reads JSON, or gives null. An id above 2^53 stays text, since as a number it would be rounded.
function parsed(text) {
  function exact(_, value, { source } = {}) {
    const isLarge = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
    return isLarge && /^-?\d+$/.test(source) ? source : value;
  }
  try {
    return JSON.parse(text, exact);
  } catch {
    return null;
  }
}

function requestHeaders() {
  // A header is bytes, which the server reads as UTF-8.
  const asBytes = (text) => String.fromCharCode(...new TextEncoder().encode(text));
  const headers = { "content-type": "application/json" };
  const key = sessionStorage.getItem("demur-key");
  if (key) headers.authorization = `Bearer ${asBytes(key)}`;
  if (me && !isVerified(me) && typedName()) headers["demur-who"] = asBytes(typedName());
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
