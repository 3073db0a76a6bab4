// The list of cases, and which of them is on the screen.

const PAGE = 50;

// `chosen` is the case asked for, and `shown` the same once its evidence is on the screen.
// `download` can give up the call for that evidence, while it is on its way.
// `place` is where it was last listed, since a refresh takes it off the list once it is resolved.
// `idle` says that there was no case to show when the reviewer last asked for one.
const queue = {
  cases: [],
  more: false,
  limit: PAGE,
  search: "",
  chosen: null,
  shown: null,
  download: null,
  place: null,
  idle: false,
  latest: latestOnly(),
};

const linkTo = ({ model, id, row }) => `#case?${new URLSearchParams({ model, id, row })}`;
const caseName = ({ id, row }) => `${id}, row ${row}`;
const isChosen = (review) => queue.chosen != null && linkTo(review) === linkTo(queue.chosen);
const canMove = () => view() === "queue" && queue.chosen && !form.sending;

async function loadQueue() {
  const query = {
    model: $("model").value,
    status: $("status").value,
    order: $("order").value,
    search: queue.search,
  };
  const page = await queue.latest(listed("reviews", "reviews", query, queue.limit));
  if (!page) return;
  Object.assign(queue, { cases: page.items, more: page.more });
  $("more").hidden = !page.more;
  listCases();
  // A refresh never swaps the case under a reviewer's hands.
  if (queue.chosen) return;
  if (queue.idle && queue.cases.length) offerFirstCase();
  else await choose(queue.cases[Math.min(queue.place ?? 0, queue.cases.length - 1)]);
}

// To open it would put a reading on record, and nobody may be at the screen.
function offerFirstCase() {
  $("empty").textContent = "There is a new case.";
  $("open-first").hidden = false;
}

async function openFirstCase() {
  $("desk").focus({ preventScroll: true });
  await choose(queue.cases[0]);
}

function caseItem(review) {
  const state = review.verdict ? `Resolved: ${review.verdict}` : briefReasons(review);
  const link = el(
    "a",
    { href: linkTo(review), "data-place": linkTo(review) },
    el("strong", {}, contextLine(review.context)),
    el("span", {}, caseName(review)),
    el("span", { class: "quiet" }, `${review.model} · ${state}`),
  );
  link.onclick = guarded(async (event) => {
    if (event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    if (!form.sending && !isChosen(review)) await choose(review);
  });
  return el("li", {}, link);
}

function listCases() {
  if (queue.cases.some(isChosen)) queue.place = queue.cases.findIndex(isChosen);
  redraw($("cases"), queue.cases, (cases) => cases.map(caseItem));
  for (const [index, link] of $("cases").querySelectorAll("a").entries()) {
    link.ariaCurrent = isChosen(queue.cases[index]);
  }
}

function whyNoCase() {
  if (queue.search) return "No case matches. Search for an id, a value, or whole words of them.";
  return $("status").value === "open" ? "No case is waiting." : "There is no such case yet.";
}

function leaveCase() {
  queue.download?.abort();
  Object.assign(queue, { chosen: null, shown: null, download: null, place: null, idle: false });
  $("open-first").hidden = true;
  clearForm();
  $("viewer").close();
  // A hidden field would keep the focus, and take keys, until the next frame.
  if ($("case").contains(document.activeElement)) $("desk").focus({ preventScroll: true });
  $("case").hidden = true;
}

// The next list to arrive, ours or a refresh's, shows whichever case has taken this one's place.
function leaveCaseForTheNext() {
  const { place } = queue;
  leaveCase();
  queue.place = place;
}

async function choose(wanted) {
  leaveCase();
  queue.chosen = wanted ? { model: wanted.model, id: wanted.id, row: wanted.row } : null;
  queue.idle = !wanted;
  if (view() === "queue") history.replaceState(null, "", wanted ? linkTo(wanted) : "#queue");
  listCases();
  $("cases").querySelector("[aria-current=true]")?.scrollIntoView({ block: "nearest" });
  $("empty").textContent = wanted ? "Loading the case…" : whyNoCase();
  await loadCase();
}

// Puts the chosen case on the screen, or learns what others have done with it since.
async function loadCase() {
  const { chosen, shown } = queue;
  if (!chosen || queue.download) return;
  const path = modelPath(chosen.model, "reviews");
  const query = { id: chosen.id, row: chosen.row };
  try {
    const review = await (shown ? api(path, query) : downloadEvidence(path, query));
    if (queue.chosen !== chosen) return;
    if (shown) noteVerdicts(review);
    else showCase(review);
  } catch (error) {
    if (queue.chosen !== chosen) return;
    const gone = error.status === 404 || error.status === 422;
    if (gone) {
      dropDraft(chosen);
      leaveCase();
      queue.chosen = chosen;
    }
    if (!queue.shown) $("empty").textContent = `This case can't be shown. ${error.message}`;
    if (!gone) throw error;
  }
}

// It may hold a picture of megabytes, so no refresh asks for it a second time meanwhile.
async function downloadEvidence(path, query) {
  const download = new AbortController();
  queue.download = download;
  function onProgress(share) {
    $("empty").textContent = `Loading the case… ${Math.floor(100 * share)}%`;
  }
  try {
    const watching = { onProgress, signal: download.signal };
    return await api(path, { ...query, detail: true }, null, watching);
  } finally {
    if (queue.download === download) queue.download = null;
  }
}

function showCase(review) {
  queue.shown = review;
  $("evidence").replaceChildren(el("div", {}, caseEvidence(review)));
  openForm(review);
  $("empty").textContent = "";
  $("case").hidden = false;
}

async function showMore() {
  queue.limit *= 2;
  await loadQueue();
}

async function move(step) {
  const index = Math.max(queue.cases.findIndex(isChosen) + step, 0);
  const next = queue.cases[index];
  if (next && !isChosen(next)) await choose(next);
  if (queue.more && index + 2 >= queue.cases.length) await showMore();
}

async function filterQueue() {
  leaveCase();
  queue.limit = PAGE;
  await loadQueue();
}

async function searchQueue() {
  queue.search = $("search").value.trim();
  $("status").value = queue.search ? "all" : "open";
  $("search-in-force").textContent = queue.search;
  $("searched").hidden = !queue.search;
  await filterQueue();
}

async function endSearch() {
  $("search").value = "";
  if (queue.search) await searchQueue();
}
