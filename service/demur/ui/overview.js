// Each model's card: its state, its live figures beside what it promised, and its recent past.

const MOST_MOVES = 10;
const MEMORY = 1000; // outcomes, as in journal/states.py
const ERROR_RATE = { name: "error", title: "Live error" };
const MOST_UNFOLDED_STOPS = 2;
const PERIODS = { 1: "Last hour", 24: "Last day", 168: "Last week", 720: "Last 30 days" };

let recentHours = 1; // of the charts of recent decisions

const promisedRates = (model) => [...model.class_rates, ERROR_RATE];

// Whether a live rate is on the wrong side of its promise. `part` is the model, or a subgroup.
function fallsShort(model, { name }, part) {
  const [live, promised] = [part[`live_${name}`], model[`promised_${name}`]];
  if (live == null || promised == null) return false;
  return name === ERROR_RATE.name ? live > promised : live < promised;
}

function figure(title, value, note, bad = false) {
  return el(
    "div",
    {},
    heading(title),
    el("p", { class: bad ? "answer bad" : "answer" }, value),
    quiet(note),
  );
}

const driftNotes = ({ drift }) => [drift?.caveat, drift?.advice].map((note) => note && quiet(note));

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
  return warning(text, driftControl(model), "wary");
}

function subgroupTable(model) {
  const { by, subgroups, drift } = model;
  const rates = model.class_rates.length ? model.class_rates : [ERROR_RATE];
  const drifted = new Set(drift?.moved.map((move) => move.subgroup));
  const money = moneyColumns(model);
  const isHeld = (subgroup) => /^(halted|stopped)/.test(subgroupState(model, subgroup));
  const marked = (isBad, text) => el("span", { class: isBad ? "bad" : null }, text);
  const line = (subgroup) => [
    subgroup.name,
    marked(
      isHeld(subgroup),
      subgroupState(model, subgroup) + (drifted.has(subgroup.name) ? ", drifted" : ""),
    ),
    count(subgroup.rows),
    `${count(subgroup.trades_judged)} of ${count(subgroup.trades)}`,
    ...rates.map((rate) =>
      marked(fallsShort(model, rate, subgroup), percent(subgroup[`live_${rate.name}`])),
    ),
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
  const heldFirst = subgroups.toSorted((one, other) => isHeld(other) - isHeld(one));
  const listing = table(`Subgroups of ${model.model}`, header, heldFirst.map(line));
  listing.classList.add("long");
  return [heading(`By ${by}`), listing];
}

function classFigure(model, rate) {
  const { name, title, meaning } = rate;
  const live = model[`live_${name}`];
  const promised = model[`promised_${name}`];
  const promise = promised == null ? "No promise" : `Promised: at least ${percent(promised)}`;
  return figure(title, percent(live), `${promise}. ${meaning}`, fallsShort(model, rate, model));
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
  const isOver = fallsShort(model, ERROR_RATE, model);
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
    figure("Rows with outcomes", withOutcomes, "Rows without one can hide errors."),
    figure("Open cases", count(model.reviews_open), "Of all versions."),
  );
}

function periodChoice(model) {
  const option = ([hours, text]) =>
    el("option", { value: hours, selected: Number(hours) === recentHours ? "" : null }, text);
  const place = `${model.model} period`;
  const choice = el("select", { "data-place": place }, Object.entries(PERIODS).map(option));
  choice.onchange = () => {
    recentHours = Number(choice.value);
    refresh();
  };
  return el("label", { class: "buttons" }, "Period", choice);
}

function recentCharts(model) {
  const { periods } = model;
  const total = (name) => periods.reduce((sum, period) => sum + period.decisions[name], 0);
  const legend = DECISIONS.map((name) => [
    unbroken([
      el("span", { class: `swatch ${name}` }),
      ` ${word(model, name)} ${count(total(name))}`,
    ]),
    "\u2003",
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

// Many stops at once, as of subgroups, keep their evidence folded, so that all of them are seen.
function stopLines(model) {
  const stops = stopsOf(model);
  const areMany = stops.filter(({ evidence }) => evidence).length > MOST_UNFOLDED_STOPS;
  return stops.map(({ text, ending, evidence }) => [
    warning(text, ending()),
    evidence && (areMany ? fold("Its evidence", `${model.model} ${text}`, evidence()) : evidence()),
  ]);
}

function section(...children) {
  const element = el("section", {}, children);
  return element.hasChildNodes() ? element : null;
}

function promisePanel(model) {
  const isHeldBack = stopsOf(model).length > 0;
  return [
    el("p", {}, watchText(model)),
    isHeldBack && quiet("Under a halt or a stop, these figures count what it would have done."),
    model.change &&
      el("p", { class: model.change.lost_promise ? "bad" : "quiet" }, changeText(model.change)),
    liveFigures(model),
    breakerPanel(model),
  ];
}

function background(model, agreement) {
  const reviewers = site() ? "Your site's reviewers" : "Reviewers";
  return [
    fold(`${reviewers} and the model`, model.model, agreementTable(agreement)),
    fold("Recent stops and changes", model.model, eventList(model.events)),
  ];
}

// From what needs a person now down to the background, which is folded.
function modelCard({ model, agreement }) {
  const name = `${model.model}, version ${model.version}`;
  const title = el("h2", { tabindex: -1, "data-place": `${model.model} title` }, name);
  const drift = [driftLine(model), driftNotes(model)];
  const hasDrifted = Boolean(model.drift?.shown);
  return el(
    "article",
    { class: "card" },
    el("div", { class: "title" }, title, stateBadge(model), haltControl(model)),
    stopLines(model),
    trialNotes(model),
    hasDrifted && drift,
    section(model.by && subgroupTable(model)),
    section(moneyPanel(model)),
    section(challengerPanel(model)),
    section(promisePanel(model), !hasDrifted && drift),
    section(
      fold("Recent decisions", model.model, periodChoice(model), recentCharts(model)),
      background(model, agreement),
    ),
  );
}

async function showOverview(models) {
  const withAgreement = async (model) => ({
    model,
    agreement: await api(modelPath(model.model, "agreement")),
  });
  const cards = await Promise.all(models.map(withAgreement));
  redraw($("models"), cards, () =>
    site() ? cards.map(siteCard) : [glanceTable(models), cards.map(modelCard)],
  );
}
