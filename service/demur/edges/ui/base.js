// Elements, numbers and calls to the server. Users' text only ever becomes a text node.

const $ = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat(3).filter((child) => child != null && child !== false));
  return element;
}

const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);

const quiet = (...children) => el("p", { class: "quiet" }, children);
const heading = (text) => el("h3", {}, text);

function table(header, rows) {
  const line = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  return el("table", {}, line("th", header), rows.map((cells) => line("td", cells)));
}

const number = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const count = (value) => value.toLocaleString("en");
const percent = (share) => (share == null ? "none yet" : `${(100 * share).toFixed(1)}%`);
const moment = (time) => new Date(time).toLocaleString();

// A bundle may give the decisions other words. These follow bundle/words.py.
const word = (model, decision) => model.words[decision] ?? decision;
const trades = (model) => (model.words.trade ? `rows marked "${model.words.trade}"` : "trades");

function say(text, bad = false) {
  $("message").textContent = text;
  $("message").className = bad ? "bad" : "";
}

// Paths are relative, so that the page also works under a proxy's prefix.
async function api(path, body) {
  const key = sessionStorage.getItem("demur-key");
  const headers = { "content-type": "application/json" };
  // A header is bytes, and the server compares the key's UTF-8.
  if (key) headers.authorization = `Bearer ${String.fromCharCode(...new TextEncoder().encode(key))}`;
  const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
  const response = await fetch(`v1/${path}`, { headers, cache: "no-store", ...options }).catch(() => {
    throw new Error("The server can't be reached.");
  });
  const content = await response.json().catch(() => null);
  if (response.ok && content) return content;
  const error = new Error(content?.error ?? `The server answered ${response.status}.`);
  throw Object.assign(error, { status: response.status });
}

const modelPath = (name) => `models/${encodeURIComponent(name)}`;
