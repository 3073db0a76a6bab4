// Why an answer was what it was. The address holds the question, so that it can be passed on.

const asked = { link: null, latest: latestOnly() };

const linkToAnswer = (question) => `#answers${queryString(question)}`;
const linkToRow = ({ model, id, row }) => linkToAnswer({ model, id, row });

function askAboutAnswer() {
  const link = linkToAnswer({
    model: $("answer-model").value,
    id: $("answer-id").value.trim(),
    where: pairsIn($("answer-where").value),
  });
  asked.link = null;
  if (location.hash === link) return loadAnswer();
  location.hash = link;
}

function forgetAnswer() {
  asked.link = null;
  asked.latest(null);
  $("explained").replaceChildren();
}

// Each reading goes on record, so a refresh doesn't ask again.
async function loadAnswer() {
  if (asked.link === location.hash) return;
  forgetAnswer();
  asked.link = location.hash;
  const query = new URLSearchParams(location.hash.split("?")[1]);
  const question = { ...Object.fromEntries(query), where: query.getAll("where") };
  $("answer-id").value = question.id ?? "";
  $("answer-where").value = question.where.join(", ");
  const found = await asked.latest(findAnswers(question).catch((error) => ({ error })));
  if (found?.error) {
    if (found.error.status === 401) throw found.error;
    $("explained").append(el("p", { class: "bad" }, found.error.message));
  } else if (found) {
    $("explained").append(...found.map((answer) => answerCard(answer, question)));
  }
}

// With no model named it asks them all, since a person often has only the id.
async function findAnswers({ model, ...query }) {
  const served = (await api("models")).models.map(({ name }) => name);
  const names = [...new Set([...served, model || []].flat())];
  $("answer-model").replaceChildren(
    el("option", { value: "" }, "Any"),
    ...names.map((name) => el("option", { value: name }, name)),
  );
  $("answer-model").value = model ?? "";
  if (!query.id) return [];
  if (model) return [await api(modelPath(model, "answers"), query)];
  const unlessUnknown = (error) => {
    if (error.status !== 404) throw error;
  };
  const replies = served.map((name) => api(modelPath(name, "answers"), query).catch(unlessUnknown));
  const found = (await Promise.all(replies)).filter(Boolean);
  const within = query.where.length ? ", and a row with this context" : "";
  if (!found.length) throw new Error(`No model has an answer with this id${within}.`);
  return found;
}

function answerCard(answer, question) {
  const { model, id, rows, matching } = answer;
  const link = (text, more) => el("a", { href: linkToAnswer({ model, id, ...more }) }, text);
  const isNarrowed = question.row != null || question.after != null || question.where.length > 0;
  const following = { where: question.where, after: answer.next };
  return el(
    "article",
    { class: "card" },
    el("h2", {}, id),
    quiet(`${model}, version ${answer.version}, ${moment(answer.time)}`),
    el("p", {}, answer.promise ?? "That version makes no promise."),
    answer.not_kept && quiet(answer.not_kept),
    rows.map((row) => explainedRow(answer, row)),
    el(
      "p",
      { class: "buttons" },
      matching > rows.length && `These are ${count(rows.length)} of ${count(matching)} rows.`,
      answer.next != null && link("Next rows", following),
      isNarrowed && link("All rows of this answer"),
    ),
  );
}

function explainedRow(answer, row) {
  const place = { model: answer.model, id: answer.id, row: row.row };
  const title = [`Row ${row.row}`, contextLine(row.context)].filter(Boolean).join(" · ");
  const held = row.retries.length > 0 && ", and held on a retry";
  const decision = word(answer, row.decision);
  const swatch = el("span", { class: `swatch ${row.decision}` });
  return el(
    "details",
    { class: "explained", open: answer.rows.length === 1 ? "" : null },
    el("summary", {}, el("strong", {}, title), " · ", swatch, ` ${decision}`, held),
    el("p", {}, el("strong", {}, row.summary)),
    el("div", { class: "pair" }, decisionColumn(row), outcomeColumn(row, place)),
    row.signals.length > 0 && signalTable(answer, row),
    quiet(el("a", { href: linkToRow(place) }, "Link to this row")),
  );
}

function decisionColumn({ why, stops, retries }) {
  const retry = (retried) => [
    heading("When the caller asked again"),
    el("p", {}, `From ${moment(retried.time)}: ${retried.summary}`),
    sentenceList(retried.why),
    retried.stops.map(stopCause),
  ];
  const parts = [heading("Why"), sentenceList(why), stops.map(stopCause), retries.map(retry)];
  return el("div", {}, parts);
}

function sentenceList(sentences) {
  const items = sentences.map((sentence) => el("li", {}, sentence));
  return el("ul", {}, items);
}

function stopCause({ title, began, ended }) {
  const deed = (event) =>
    `by ${nameOnRecord(event)}, ${moment(event.time)}${event.why ? `: ${event.why}` : "."}`;
  return [
    el("p", { class: "prose" }, el("strong", {}, title), `, ${deed(began)}`),
    ended && el("p", { class: "quiet prose" }, `That was ended ${deed(ended)}`),
  ];
}

function outcomeColumn(row, place) {
  const toCase = (text) => el("p", {}, el("a", { href: linkTo(place) }, text));
  const waiting = [heading("Verdict"), el("p", {}, "Its case is waiting for a person.")];
  return el(
    "div",
    {},
    heading("The model's answer"),
    el("p", {}, row.answer ?? "It gave no answer."),
    row.rule.map((check) => el("p", {}, check.text)),
    row.in_shadow && el("p", {}, row.in_shadow),
    row.case && [verdictHistory(row.case.history) ?? waiting, toCase("Open the case")],
    heading("Outcome"),
    outcomeLines(row),
  );
}

function outcomeLines({ outcome: known }) {
  if (!known) return el("p", {}, "None has been reported.");
  const corrected = "It has been corrected. The audit trail has each value.";
  return [el("p", {}, known.text), known.amendments > 0 && quiet(corrected)];
}

function signalTable(answer, { signals, subgroup }) {
  const decisions = ["reduce", "human-review", "abstain"];
  const line = ({ name, target, meaning, value, kept, thresholds, decision }) => {
    const missing = kept ? "not finite" : "not kept";
    const fired = decisions.includes(decision);
    const alone = fired ? word(answer, decision) : "no objection";
    return [
      [target ? `${name} (${target})` : name, el("div", { class: "quiet" }, meaning)],
      unbroken(value == null ? missing : number(value)),
      ...decisions.map((above) => unbroken(above in thresholds ? number(thresholds[above]) : "–")),
      el("span", { class: fired ? "bad" : null }, decision ? alone : "unknown"),
    ];
  };
  const limits = decisions.map((decision) => `“${word(answer, decision)}” above`);
  return [
    heading(subgroup ? `Signals, and the thresholds for ${subgroup}` : "Signals and thresholds"),
    table("Signals", ["Signal", "Value", ...limits, "This alone means"], signals.map(line)),
  ];
}
