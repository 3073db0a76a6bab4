// Each model's recent decisions, and its live figures beside what it promised.

const MOST_MOVES = 10;
const MEMORY = 1000; // outcomes, as in journal/states.py
const ERROR_RATE = { name: "error", title: "Live error" };

function figure(title, value, note, bad = false) {
  return el(
    "div",
    {},
    heading(title),
    el("p", { class: bad ? "answer bad" : "answer" }, value),
    quiet(note),
  );
}

function driftLine(model) {
  const { drift } = model;
  if (!drift) return quiet("Drift isn't tested. Calibrate the model to have it tested.");
  if (!drift.shown) {
    return quiet(`No drift from the calibration rows is shown, in ${count(drift.rows)} live rows.`);
  }
  const moves = drift.moved.slice(0, MOST_MOVES).map((move) => move.text);
  if (drift.moved.length > MOST_MOVES) {
    moves.push(`and ${count(drift.moved.length - MOST_MOVES)} more`);
  }
  const text =
    `Drift from the calibration rows: ${moves.join("; ")}. ` +
    "This stops nothing, but a promise may no longer hold.";
  return warning(text, driftControl(model));
}

function subgroupTable(model) {
  const { by, subgroups, drift } = model;
  const rates = model.class_rates.length ? model.class_rates : [ERROR_RATE];
  const drifted = new Set(drift?.moved.map((move) => move.subgroup));
  const money = moneyColumns(model);
  const line = (subgroup) => [
    subgroup.name,
    subgroupState(model, subgroup) + (drifted.has(subgroup.name) ? ", drifted" : ""),
    count(subgroup.rows),
    `${count(subgroup.trades_judged)} of ${count(subgroup.trades)}`,
    ...rates.map(({ name }) => percent(subgroup[`live_${name}`])),
    percent(subgroup.live_coverage),
    ...Object.values(money).map((cell) => cell(subgroup)),
  ];
  const header = [
    by,
    "State",
    "Rows",
    `Judged ${trades(model)}`,
    ...rates.map(({ title }) => title),
    "Live coverage",
    ...Object.keys(money),
  ];
  return [heading("Subgroups"), table(`Subgroups of ${model.model}`, header, subgroups.map(line))];
}

function classFigure(model, { name, title, meaning }) {
  const live = model[`live_${name}`];
  const promised = model[`promised_${name}`];
  const promise = promised == null ? "No promise" : `Promised: at least ${percent(promised)}`;
  return figure(title, percent(live), `${promise}. ${meaning}`, live != null && live < promised);
}

function coverageFigure({ live_coverage: live, claimed_coverage: claimed, outcomes }) {
  const meaning = "It is the share of outcomes that the model's range or set of classes held.";
  if (claimed == null) return figure("Live coverage", percent(live), "No claim.");
  const standardError = Math.sqrt((claimed * (1 - claimed)) / Math.min(outcomes, MEMORY));
  const shortfall = live == null ? 0 : claimed - live;
  const short = shortfall > 2 * standardError;
  let state = "Claimed:";
  if (short) state = "Below the claim of";
  else if (shortfall > 0) state = "Within chance of the claimed";
  return figure("Live coverage", percent(live), `${state} ${percent(claimed)}. ${meaning}`, short);
}

// `results` has a count for each thing that outcomes can show, by its wording.
function agreementLine(verdict, { cases, judged }, results) {
  const counted = Object.entries(results).map(([text, rows]) => `${text} in ${count(rows)}`);
  return [verdict, count(cases), count(judged), judged ? counted.join(", ") : "not known yet"];
}

function agreementTable({ model, cases, override_share: share, accept, override, reject }) {
  if (!cases) return quiet("No case has been resolved yet.");
  const ofModel = (tally) => ({
    "the model was right": tally.model_right,
    wrong: tally.model_wrong,
  });
  const lines = [
    agreementLine("accept", accept, ofModel(accept)),
    agreementLine("override", override, {
      "the reviewer was right": override.reviewer_right,
      "the model": override.model_right,
      neither: override.neither,
    }),
    agreementLine("reject", reject, ofModel(reject)),
  ];
  const howOften = `${count(override.cases)} of the last ${count(cases)} resolved cases`;
  const header = ["Verdict", "Cases", "Judged by an outcome", "Who was right"];
  return [
    el("p", {}, `Reviewers overrode the model in ${howOften} (${percent(share)}).`),
    table(`Verdicts on ${model}`, header, lines),
  ];
}

function errorFigure(model) {
  const { live_error: error, promised_error: promised } = model;
  const promise = promised == null ? "No promise" : `Promised: at most ${percent(promised)}`;
  const judged = `${count(model.trades_judged)} of ${count(model.trades)} ${trades(model)} judged`;
  const isOver = promised != null && error > promised;
  return figure(
    `Live error among ${trades(model)}`,
    percent(error),
    `${promise}. ${judged}.`,
    isOver,
  );
}

function liveFigures(model) {
  const withOutcomes = `${count(model.outcomes)} of ${count(model.rows)}`;
  return el(
    "div",
    { class: "figures" },
    model.class_rates.map((rate) => classFigure(model, rate)),
    errorFigure(model),
    coverageFigure(model),
    figure("Rows with outcomes", withOutcomes, "The rest can hide errors."),
    figure("Open cases", count(model.reviews_open), "Of all versions."),
  );
}

function recentCharts(model) {
  const { periods } = model;
  const total = (name) => periods.reduce((sum, period) => sum + period.decisions[name], 0);
  const legend = DECISIONS.map((name) => [
    el("span", { class: `swatch ${name}` }),
    ` ${word(model, name)} ${count(total(name))}\u2003`,
  ]);
  return el(
    "div",
    { class: "pair" },
    el("div", {}, heading("Decisions, of all versions"), decisionChart(model), quiet(legend)),
    el("div", {}, heading("Mean disagreement, of all versions"), disagreementChart(periods)),
  );
}

function trialNotes(model) {
  return [
    model.silent &&
      el(
        "p",
        {},
        el("strong", {}, "It is in a silent trial."),
        " Callers get no answers, and no case is opened. " +
          "The figures count what it would have done. The next promotion ends the trial.",
      ),
    model.on_paper &&
      quiet(
        "It runs on paper: its rows abstain for lack of skill, " +
          "and the figures count what it would have done.",
      ),
  ];
}

function modelCard({ model, agreement }) {
  const title = el("h2", {}, `${model.model}, version ${model.version}`);
  return el(
    "article",
    { class: "card" },
    el("div", { class: "title" }, title, haltControl(model)),
    stopsOf(model).map(({ text, ending, evidence }) => [warning(text, ending()), evidence?.()]),
    quiet(watchText(model)),
    trialNotes(model),
    model.change &&
      el("p", { class: model.change.lost_promise ? "bad" : "quiet" }, changeText(model.change)),
    driftLine(model),
    model.drift?.caveat && quiet(model.drift.caveat),
    challengerPanel(model),
    moneyPanel(model),
    liveFigures(model),
    breakerPanel(model),
    recentCharts(model),
    model.by && subgroupTable(model),
    heading("Reviewers and the model"),
    agreementTable(agreement),
    heading("Recent stops and changes"),
    eventList(model.events),
  );
}

async function showOverview(models) {
  const withAgreement = async (model) => ({
    model,
    agreement: await api(modelPath(model.model, "agreement")),
  });
  const cards = await Promise.all(models.map(withAgreement));
  redraw($("models"), cards, () => cards.map(site() ? siteCard : modelCard));
}
