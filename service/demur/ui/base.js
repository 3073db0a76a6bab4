// Elements and numbers. Users' text only ever becomes a text node.

const $ = (id) => document.getElementById(id);

// Children may be nested arrays. Those that are null or false are left out.
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(4).filter((child) => child != null && child !== false));
  return element;
}

const el = (tag, attributes = {}, ...children) =>
  filled(document.createElement(tag), attributes, children);
const quiet = (...children) => el("p", { class: "quiet" }, children);
const heading = (text) => el("h3", {}, text);
const unbroken = (text) => el("span", { class: "unbroken" }, text);

function table(name, header, rows) {
  const line = (tag, cells) =>
    el(
      "tr",
      {},
      cells.map((cell) => el(tag, {}, cell)),
    );
  const content = el(
    "table",
    {},
    line("th", header),
    rows.map((cells) => line("td", cells)),
  );
  return el(
    "div",
    { class: "scrolls", role: "group", "aria-label": name, tabindex: 0, "data-place": name },
    content,
  );
}

// A part that opens on request. `place` tells it from those with the same title.
const fold = (title, place, ...children) =>
  el("details", {}, el("summary", { "data-place": `${place} ${title}` }, title), children);

// Draws only when the data has changed. Each element with a place passes on to its successor the
// focus, how far it was scrolled, and whether its fold was open.
function redraw(container, data, draw) {
  const state = JSON.stringify(data);
  if (container.drawn === state) return;
  const place = container.contains(document.activeElement)
    ? document.activeElement.dataset.place
    : null;
  const placed = () => [...container.querySelectorAll("[data-place]")];
  const before = new Map(placed().map((element) => [element.dataset.place, asLeft(element)]));
  container.drawn = state;
  container.replaceChildren();
  filled(container, {}, [draw(data)]);
  for (const element of placed()) {
    const { isOpen, left, top } = before.get(element.dataset.place) ?? {};
    if (isOpen) element.parentElement.open = true;
    if (left || top) element.scrollTo(left, top);
  }
  const focused = placed().find((element) => element.dataset.place === place);
  focused?.focus({ preventScroll: true });
}

const asLeft = (element) => ({
  isOpen: element.matches("details[open] > summary"),
  left: element.scrollLeft,
  top: element.scrollTop,
});

function say(element, content, bad = false) {
  element.replaceChildren();
  filled(element, { class: bad ? "bad" : "" }, [content]);
}

const number = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const count = (value) => value.toLocaleString("en");
const percent = (share) => (share == null ? "none yet" : `${(100 * share).toFixed(1)}%`);
const moment = (time) => new Date(time).toLocaleString();
const findingsOf = (labels) =>
  Object.keys(labels)
    .filter((name) => labels[name])
    .join(", ") || "no finding";
const answerText = (value) => (value?.constructor === Object ? findingsOf(value) : String(value));
const contextLine = (context) =>
  Object.entries(context)
    .map(([key, value]) => `${key}: ${value}`)
    .join(" · ");

// A bundle may give the decisions other words. These follow core/words.py.
const word = (model, decision) => model.words[decision] ?? decision;
const trades = (model) => (model.words.trade ? `rows marked "${model.words.trade}"` : "trades");
