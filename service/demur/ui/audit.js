// The audit trail.

const trail = { limit: PAGE, latest: latestOnly() };

const aboutCase = (it) => (it.redacted ? "a row that has been removed" : it.action === "amend-outcome" ? caseName(it) : el("a", { href: linkTo(it), "data-place": it.number }, caseName(it)));
const aboutVersion = (it) => `version ${it.version}${it.subgroup ? `, in ${it.subgroup}` : ""}`;
const changeText = (it) => `${it.who} changed ${it.moves.join(", ")}, saying “${it.why}”.${it.lost_promise ? ` This lost the promise: ${it.lost_promise}` : ""}`;

const DEEDS = {
  halt: (it) => `halted ${haltedRows(it)}`,
  resume: (it) => `resumed ${haltedRows(it)}`,
  trip: (it) => `tripped on ${aboutVersion(it)}`,
  reset: (it) => `reset the breaker of ${aboutVersion(it)}`,
  "reset-drift": (it) => `cleared the warning of drift for ${aboutVersion(it)}`,
  promote: (it) => `promoted ${aboutVersion(it)}${it.change ? ` (${changeText(it.change)})` : ""}`,
  shadow: (it) => `began to shadow with ${aboutVersion(it)}`,
  verdict: (it) => [`gave the verdict ${it.verdict} on `, aboutCase(it)],
  "amend-verdict": (it) => [`amended the verdict to ${it.verdict} on `, aboutCase(it)],
  "amend-outcome": (it) => ["amended the outcome of ", aboutCase(it)],
  erase: (it) => `erased ${count(it.rows)} row(s) by their ${it.keys.join(" and ")}`,
  prune: (it) => `pruned what was older than ${moment(it.before)}`,
};

function eventList(events) {
  const who = (it) => (it.reviewer && it.reviewer !== it.who ? `${it.who}, as “${it.reviewer}”` : it.who);
  const entry = (it) =>
    el(
      "li",
      {},
      quiet(`${moment(it.time)} · ${it.model ?? "all models"}`),
      el("p", {}, el("strong", {}, who(it)), " ", DEEDS[it.action](it), "."),
      el("p", { class: "prose" }, it.redacted ? "The reason has been removed." : it.why ? `Why: ${it.why}` : "No reason was given."),
    );
  return events.length ? el("ol", { class: "events" }, events.map(entry)) : quiet("Nothing is on record.");
}

async function loadAudit() {
  const found = await trail.latest(listed("audit", "events", { action: $("action").value, order: "newest" }, trail.limit));
  if (!found) return;
  $("earlier").hidden = !found.more;
  redraw($("events"), found.items, eventList);
}
