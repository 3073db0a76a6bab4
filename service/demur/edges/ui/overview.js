// Each model's recent decisions, and its live figures beside what it promised.

const MOST_MOVES = 10;

function figure(title, value, note, bad = false) {
  return el("div", {}, heading(title), el("p", { class: bad ? "answer bad" : "answer" }, value), quiet(note));
}

function resetButton(model, what, label, question, more = {}) {
  const button = el("button", {}, label);
  button.onclick = guarded(async () => {
    if (!confirm(question)) return;
    await api(`${modelPath(model.model)}/${what}/reset?${new URLSearchParams({ version: model.version, ...more })}`, {});
    await loadOverview();
  });
  return button;
}

const warning = (text, button) => el("p", {}, el("span", { class: "bad", role: "alert" }, `${text} `), button);
const stopText = (it) => `Stopped by the breaker since ${moment(it.tripped_at)}. ${it.why_tripped}`;

function breakerLines(model) {
  if (model.wholly_stopped) {
    return warning(stopText(model), resetButton(model, "breaker", "Reset the breaker", `Let ${model.model} be acted on again?`));
  }
  const stop = (it) =>
    warning(stopText(it), resetButton(model, "breaker", `Reset ${it.name}`, `Let ${it.name} be acted on again?`, { subgroup: it.name }));
  return [
    quiet(model.promise ?? "It makes no promise, so no breaker watches it. See demur calibrate --max-error."),
    model.subgroups.filter((it) => it.breaker_tripped).map(stop),
  ];
}

function driftLine(model) {
  const { drift } = model;
  if (!drift) return quiet("Drift isn't tested. Calibrate the model to have it tested.");
  if (!drift.shown) return quiet(`No drift from the calibration rows is shown, in ${count(drift.rows)} live rows.`);
  const moves = drift.moved.slice(0, MOST_MOVES).map((it) => it.text);
  if (drift.moved.length > MOST_MOVES) moves.push(`and ${count(drift.moved.length - MOST_MOVES)} more`);
  const text = `Drift from the calibration rows: ${moves.join("; ")}. This stops nothing, but a promise may no longer hold.`;
  return warning(text, resetButton(model, "drift", "Clear the warning", "Test for drift afresh?"));
}

function subgroupTable(model) {
  const { by, subgroups, drift } = model;
  const [going, held] = model.words.trade ? ["in use", "always held"] : ["trading", "never trades"];
  const rates = model.positive == null ? ["error"] : ["sensitivity", "specificity"];
  const drifted = new Set(drift?.moved.map((it) => it.subgroup));
  const state = (it) => (it.breaker_tripped ? "stopped" : it.may_trade ? going : held);
  const line = (it) => [
    it.name,
    state(it) + (drifted.has(it.name) ? ", drifted" : ""),
    count(it.rows),
    `${count(it.trades_judged)} of ${count(it.trades)}`,
    ...rates.map((name) => percent(it[`live_${name}`])),
    percent(it.live_coverage),
  ];
  const header = [by, "State", "Rows", `Judged ${trades(model)}`, ...rates.map((name) => `Live ${name}`), "Live coverage"];
  return [heading("Subgroups"), table(header, subgroups.map(line))];
}

function classFigure(model, name) {
  const [live, promised] = [model[`live_${name}`], model[`promised_${name}`]];
  const which = name === "sensitivity" ? "are" : "are not";
  const promise = promised == null ? "No promise" : `Promised: at least ${percent(promised)}`;
  const note = `${promise}. Of the rows that ${which} “${model.positive}”, those not acted on in error.`;
  return figure(`Live ${name}`, percent(live), note, live != null && live < promised);
}

function modelCard(model) {
  const { periods, live_error: error, promised_error: promised, claimed_coverage: claimed } = model;
  const total = (name) => periods.reduce((sum, period) => sum + period.decisions[name], 0);
  const legend = DECISIONS.map((name) => [el("span", { class: name }, "■"), ` ${word(model, name)} ${count(total(name))}\u2003`]);
  const promise = promised == null ? "No promise" : `Promised: at most ${percent(promised)}`;
  return el(
    "article",
    { class: "card" },
    el("h2", {}, `${model.model}, version ${model.version}`),
    breakerLines(model),
    driftLine(model),
    model.drift?.caveat && quiet(model.drift.caveat),
    el(
      "div",
      { class: "figures" },
      model.positive != null && [classFigure(model, "sensitivity"), classFigure(model, "specificity")],
      figure(
        `Live error among ${trades(model)}`,
        percent(error),
        `${promise}. ${count(model.trades_judged)} of ${count(model.trades)} ${trades(model)} judged.`,
        promised != null && error > promised,
      ),
      figure("Live coverage", percent(model.live_coverage), claimed == null ? "No claim." : `Claimed: ${percent(claimed)}.`),
      figure("Rows with outcomes", `${count(model.outcomes)} of ${count(model.rows)}`, "The rest can hide errors."),
      figure("Open cases", count(model.reviews_open), "Of all versions."),
    ),
    el(
      "div",
      { class: "pair" },
      el("div", {}, heading("Decisions, of all versions"), decisionChart(model), quiet(legend)),
      el("div", {}, heading("Mean disagreement, of all versions"), disagreementChart(periods)),
    ),
    model.by && subgroupTable(model),
  );
}

async function loadOverview() {
  const { models } = await api(`overview?hours=${$("hours").value}`);
  $("models").replaceChildren(...models.map(modelCard));
}
