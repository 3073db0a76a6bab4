// The list of open cases, and resolving the one on show.

const PAGE = 50;
const MOST_LISTED = 1000;
const MEANINGS = {
  accept: "The caller may act on the model's answer.",
  override: "The caller gets your answer instead.",
  reject: "The caller is told not to act.",
};
// After `a`, an `r` lands in the note. A first line of such keys alone may be a change of mind.
const LATE_SHORTCUTS = /^\s*[jkaor]*[aor] *(\n|$)/;
// `chosen` is the case asked for, and `shown` the one whose evidence is on the screen.
const queue = { cases: [], limit: PAGE, chosen: null, shown: null, verdict: null, sending: false, loads: 0 };

const sameCase = (a, b) => a && b && a.model === b.model && a.id === b.id && a.row === b.row;
const chosenIndex = () => queue.cases.findIndex((it) => sameCase(it, queue.chosen));
const canMove = () => queue.chosen && !queue.sending && !$("queue").hidden;
const canJudge = () => queue.shown && canMove();

async function loadQueue(fallbackIndex = 0) {
  const query = new URLSearchParams({ limit: queue.limit });
  if ($("model").value) query.set("model", $("model").value);
  const load = ++queue.loads;
  const { reviews, open, next } = await api(`reviews?${query}`);
  if (load !== queue.loads) return;
  const changed = JSON.stringify(reviews) !== JSON.stringify(queue.cases);
  queue.cases = reviews;
  $("open-count").textContent = open ? count(open) : "";
  $("more").hidden = !next || queue.limit >= MOST_LISTED;
  if (changed) listCases();
  // A refresh never swaps the case under a reviewer's hands.
  if (!queue.chosen) await choose(reviews[Math.min(fallbackIndex, reviews.length - 1)]);
}

function listCases() {
  const item = (it) => {
    const button = el(
      "button",
      sameCase(it, queue.chosen) ? { "aria-current": "true" } : {},
      el("strong", {}, `${it.model}: ${it.prediction.reasons.map((reason) => reason.code).join(", ")}`),
      el("span", {}, contextLine(it.context)),
      el("span", { class: "quiet" }, `row ${it.row} of ${it.id}`),
    );
    button.onclick = guarded(() => choose(it));
    return el("li", {}, button);
  };
  $("cases").replaceChildren(...queue.cases.map(item));
}

function leaveCase() {
  Object.assign(queue, { chosen: null, shown: null });
  $("note").value = "";
  propose(null);
  endNote();
  // A hidden field would keep the focus, and take keys, until the next frame.
  if ($("case").contains(document.activeElement)) document.activeElement.blur();
  $("case").hidden = true;
}

async function choose(listed) {
  leaveCase();
  // A copy, so that an earlier load of the same case can't reset its fields.
  const it = (queue.chosen = listed && { ...listed });
  listCases();
  $("cases").querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  $("empty").hidden = Boolean(it);
  if (!it) return;
  const query = new URLSearchParams({ id: it.id, row: it.row, detail: true });
  const detail = await api(`${modelPath(it.model)}/reviews?${query}`).catch((error) => {
    if (queue.chosen === it) queue.chosen = null;
    throw error;
  });
  if (queue.chosen !== it) return;
  $("evidence").replaceChildren(el("div", {}, caseEvidence(detail)));
  $("override").replaceChildren(...overrideFields(detail));
  queue.shown = detail;
  $("case").hidden = false;
}

async function move(step) {
  const next = queue.cases[Math.max(chosenIndex() + step, 0)];
  if (next && !sameCase(next, queue.chosen)) await choose(next);
}

// A verdict can't be taken back, so one stray key never sends it.
function propose(verdict) {
  if (verdict && !canJudge()) return;
  queue.verdict = verdict;
  for (const button of document.querySelectorAll("[data-verdict]")) {
    button.setAttribute("aria-pressed", button.dataset.verdict === verdict);
  }
  $("override").hidden = verdict !== "override";
  $("send").disabled = !verdict;
  $("send-verdict").textContent = verdict ?? "";
  $("meaning").textContent = MEANINGS[verdict] ?? "";
  if (verdict) $("note").focus();
}

function setSending(sending) {
  queue.sending = $("verdict").inert = sending;
  if (sending) document.activeElement.blur();
  else if (queue.verdict) $("note").focus();
}

async function sendVerdict() {
  const { shown, verdict } = queue;
  if (!canJudge()) return;
  if (!verdict) return say("Nothing was sent: choose a verdict first. After Esc, a, o or r does that.", true);
  if (LATE_SHORTCUTS.test($("note").value)) {
    $("note").value = $("note").value.replace(LATE_SHORTCUTS, "");
    propose(null);
    return say("Nothing was sent: a verdict's key went into the note. Press Esc, and choose again.", true);
  }
  const body = { id: shown.id, row: shown.row, verdict, note: $("note").value, reviewer: $("reviewer").value };
  if (verdict === "override") {
    const fields = [...$("override").querySelectorAll("input, select")];
    if (!fields.every((field) => field.reportValidity())) return;
    body.value = shown.classes ? fields[0].value : fields.map((field) => Number(field.value));
  }
  const index = Math.max(chosenIndex(), 0);
  setSending(true);
  try {
    const { value } = await api(`${modelPath(shown.model)}/reviews`, body);
    say(`Row ${shown.row} of ${shown.id}: ${verdict} recorded${value == null ? "" : `, as ${value}`}.`);
  } catch (error) {
    if (error.status !== 409) throw error;
    say(`Row ${shown.row} of ${shown.id}: your verdict wasn't recorded. ${error.message}`, true);
  } finally {
    setSending(false);
  }
  if (queue.shown === shown) leaveCase();
  await loadQueue(index);
}
