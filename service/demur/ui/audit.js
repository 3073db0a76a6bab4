// The audit trail.

// `search` is what was last asked for, so that no refresh goes by a half-typed name.
const trail = { limit: PAGE, search: {}, latest: latestOnly() };

function aboutCase(event) {
  if (event.redacted) return "a row that has been removed";
  // Only a verdict's row is sure to have a case.
  const href = event.verdict ? linkTo(event) : linkToRow(event);
  const name = event.row == null ? `the rows of ${event.id}` : caseName(event);
  return el("a", { href, "data-place": event.number }, name);
}

function aboutVersion({ version, subgroup }) {
  return subgroup ? `version ${version}, in ${subgroup}` : `version ${version}`;
}

function changeText(change) {
  const text = `${change.who} changed ${change.moves.join(", ")}, saying “${change.why}”.`;
  return change.lost_promise ? `${text} This lost the promise: ${change.lost_promise}` : text;
}

function promotionText(event) {
  const text = `promoted ${aboutVersion(event)}${event.silent ? " for a silent trial" : ""}`;
  return event.change ? `${text} (${changeText(event.change)})` : text;
}

function resetText(event) {
  if (event.stop !== "drawdown") return `reset the breaker of ${aboutVersion(event)}`;
  const text = "ended the stop by the drawdown";
  return event.peak == null ? text : `${text}, at a profit of ${number(event.peak)}`;
}

function limitsText(limits) {
  const set = ["position", "drawdown"].filter((name) => limits?.[name] != null);
  return set.map((name) => `${limits[name]} on the ${name}`).join(" and ") || "none";
}

// What was done, in words, by the event's action.
const DEEDS = {
  halt: (event) => `halted ${haltedRows(event)}`,
  resume: (event) => `resumed ${haltedRows(event)}`,
  trip: (event) => `tripped on ${aboutVersion(event)}, and so stopped it`,
  reset: resetText,
  limit: (event) => `changed the limits to ${limitsText(event)}`,
  drawdown: () => "stopped the model",
  "reset-drift": (event) => `cleared the warning of drift for ${aboutVersion(event)}`,
  promote: promotionText,
  shadow: (event) => `began to shadow with ${aboutVersion(event)}`,
  verdict: (event) => [`gave the verdict ${event.verdict} on `, aboutCase(event)],
  "amend-verdict": (event) => [`amended the verdict to ${event.verdict} on `, aboutCase(event)],
  "amend-outcome": (event) => ["amended the outcome of ", aboutCase(event)],
  "read-case": (event) => ["opened ", aboutCase(event)],
  erase: (event) => `erased ${count(event.rows)} row(s) by their ${event.keys.join(" and ")}`,
  prune: (event) => `pruned what was older than ${moment(event.before)}`,
};

function whoActed(event) {
  const { who, reviewer } = event;
  return reviewer && reviewer !== who ? `${who}, as “${reviewer}”` : nameOnRecord(event);
}

function reasonGiven(event) {
  if (event.redacted) return "The reason has been removed.";
  return event.why ? `Why: ${event.why}` : "No reason was given.";
}

function eventList(events) {
  if (!events.length) return quiet("Nothing is on record.");
  const entry = (event) =>
    el(
      "li",
      {},
      quiet(`${moment(event.time)} · ${event.model ?? "all models"}`),
      el("p", {}, el("strong", {}, whoActed(event)), " ", DEEDS[event.action](event), "."),
      event.action !== "read-case" && el("p", { class: "prose" }, reasonGiven(event)),
      eventEvidence(event),
    );
  return el("ol", { class: "events" }, events.map(entry));
}

// Every case that anyone opens is an event, so those are left out unless they are asked for.
function actionsFor(choice = "") {
  if (choice === "all") return [];
  return choice ? [choice] : Object.keys(DEEDS).filter((action) => action !== "read-case");
}

// The days are those of the reader's own time zone, in which the page shows every time.
const atLocal = (day, clock) => day && new Date(`${day}T${clock}`).toISOString();

async function searchAudit() {
  const [who, since, until] = ["who", "since", "until"].map((name) => $(`audit-${name}`).value);
  if (since && until && since > until) {
    return say($("audit-searched"), "Nothing was searched: “To” is before “From”.", true);
  }
  trail.search = { action: $("action").value, who: who.trim(), since, until };
  trail.limit = PAGE;
  await loadAudit();
  const parts = [who.trim() && `by ${who}`, since && `from ${since}`, until && `up to ${until}`];
  const narrowed = parts.filter(Boolean).join(", ");
  say($("audit-searched"), narrowed && `These are the events ${narrowed}.`);
}

async function loadAudit() {
  const { action, who, since, until } = trail.search;
  const query = {
    action: actionsFor(action),
    who,
    since: atLocal(since, "00:00:00"),
    until: atLocal(until, "23:59:59.999"),
    order: "newest",
  };
  const page = await trail.latest(listed("audit", "events", query, trail.limit));
  if (!page) return;
  $("earlier").hidden = !page.more;
  redraw($("events"), page.items, eventList);
}
