// Each model's recent decisions, and its live figures beside what it promised.

const MOST_MOVES = 10;
const MEMORY = 1000; // outcomes, as in feedback/watch.py
// Named as in the report, which also gives the label's own sensitivity and specificity.
const LIVE_RATES = { error: "Live error", sensitivity: "Live sensitivity with review", specificity: "Live specificity with review" };

function figure(title, value, note, bad = false) {
  return el("div", {}, heading(title), el("p", { class: bad ? "answer bad" : "answer" }, value), quiet(note));
}

function driftLine(model) {
  const { drift } = model;
  if (!drift) return quiet("Drift isn't tested. Calibrate the model to have it tested.");
  if (!drift.shown) return quiet(`No drift from the calibration rows is shown, in ${count(drift.rows)} live rows.`);
  const moves = drift.moved.slice(0, MOST_MOVES).map((it) => it.text);
  if (drift.moved.length > MOST_MOVES) moves.push(`and ${count(drift.moved.length - MOST_MOVES)} more`);
  const text = `Drift from the calibration rows: ${moves.join("; ")}. This stops nothing, but a promise may no longer hold.`;
  return warning(text, driftControl(model));
}

function subgroupTable(model) {
  const { by, subgroups, drift } = model;
  const rates = model.positive == null ? ["error"] : ["sensitivity", "specificity"];
  const drifted = new Set(drift?.moved.map((it) => it.subgroup));
  const line = (subgroup) => [
    subgroup.name,
    subgroupState(model, subgroup) + (drifted.has(subgroup.name) ? ", drifted" : ""),
    count(subgroup.rows),
    `${count(subgroup.trades_judged)} of ${count(subgroup.trades)}`,
    ...rates.map((name) => percent(subgroup[`live_${name}`])),
    percent(subgroup.live_coverage),
  ];
  const header = [by, "State", "Rows", `Judged ${trades(model)}`, ...rates.map((name) => LIVE_RATES[name]), "Live coverage"];
  return [heading("Subgroups"), table(`Subgroups of ${model.model}`, header, subgroups.map(line))];
}

function classFigure(model, name) {
  const [live, promised] = [model[`live_${name}`], model[`promised_${name}`]];
  const which = name === "sensitivity" ? "are" : "are not";
  const promise = promised == null ? "No promise" : `Promised: at least ${percent(promised)}`;
  const note = `${promise}. Of the rows that ${which} “${model.positive}”, those not acted on in error. A row that is held back counts as no error.`;
  return figure(LIVE_RATES[name], percent(live), note, live != null && live < promised);
}

function coverageFigure({ live_coverage: live, claimed_coverage: claimed, outcomes }) {
  const meaning = "It is the share of outcomes that the model's range or set of classes held.";
  if (claimed == null) return figure("Live coverage", percent(live), "No claim.");
  const short = live != null && claimed - live > 2 * Math.sqrt((claimed * (1 - claimed)) / Math.min(outcomes, MEMORY));
  const state = short ? "Below the claim of" : live != null && live < claimed ? "Within chance of the claimed" : "Claimed:";
  return figure("Live coverage", percent(live), `${state} ${percent(claimed)}. ${meaning}`, short);
}

function agreementTable({ model, cases, override_share: share, accept, override, reject }) {
  if (!cases) return quiet("No case has been resolved yet.");
  const line = (name, it, ...results) => [name, count(it.cases), count(it.judged), it.judged ? results.map(([n, text]) => `${text} in ${count(n)}`).join(", ") : "not known yet"];
  const ofModel = (it) => [[it.model_right, "the model was right"], [it.model_wrong, "wrong"]];
  return [
    el("p", {}, `Reviewers overrode the model in ${count(override.cases)} of the last ${count(cases)} resolved cases (${percent(share)}).`),
    table(`Verdicts on ${model}`, ["Verdict", "Cases", "Judged by an outcome", "Who was right"], [
      line("accept", accept, ...ofModel(accept)),
      line("override", override, [override.reviewer_right, "the reviewer was right"], [override.model_right, "the model"], [override.neither, "neither"]),
      line("reject", reject, ...ofModel(reject)),
    ]),
  ];
}

function modelCard([model, agreement]) {
  const { periods, live_error: error, promised_error: promised } = model;
  const total = (name) => periods.reduce((sum, period) => sum + period.decisions[name], 0);
  const legend = DECISIONS.map((name) => [el("span", { class: `swatch ${name}` }), ` ${word(model, name)} ${count(total(name))}\u2003`]);
  const promise = promised == null ? "No promise" : `Promised: at most ${percent(promised)}`;
  return el(
    "article",
    { class: "card" },
    el("div", { class: "title" }, el("h2", {}, `${model.model}, version ${model.version}`), haltControl(model)),
    stopsOf(model).map(([text, ending]) => warning(text, ending())),
    quiet(model.promise ?? "It makes no promise, so no breaker watches it. See demur calibrate --max-error."),
    model.on_paper && quiet("It runs on paper: its rows abstain for lack of skill, and the figures count what it would have done."),
    model.change && el("p", { class: model.change.lost_promise ? "bad" : "quiet" }, changeText(model.change)),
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
      coverageFigure(model),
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
    heading("Reviewers and the model"),
    agreementTable(agreement),
    heading("Recent stops and changes"),
    eventList(model.events),
  );
}

async function showOverview(models) {
  const agreements = await Promise.all(models.map((it) => api(modelPath(it.model, "agreement"))));
  redraw($("models"), models.map((it, index) => [it, agreements[index]]), (pairs) => pairs.map(modelCard));
}
