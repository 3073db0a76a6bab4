// What a reviewer sees of one case.

const MOST_INPUTS = 500;

function shownValue(value) {
  if (value == null) return "missing";
  return typeof value === "number" ? number(value, 7) : value;
}

// The server words and lays out the answer, whatever the kind of model. A faulty row has none.
const hasAnswer = (shown) => shown.answer != null;

// Gives enough digits to tell a chart's ticks apart, however far from zero they lie.
function tickDigits(low, high) {
  const shared = Math.ceil(Math.log10(Math.max(-low, high) / (high - low)));
  if (Number.isNaN(shared)) return 3;
  return Math.min(2 + Math.max(0, shared), 9);
}

function membersChart({ title, lines, of_shares: ofShares }) {
  if (ofShares) {
    return [quiet(title), dotChart(title, lines, 0, 1, (share) => `${Math.round(100 * share)}%`)];
  }
  const ends = lines.flatMap((line) => line.ends);
  const low = Math.min(...ends);
  const high = Math.max(...ends);
  const digits = tickDigits(low, high);
  return [quiet(title), dotChart(title, lines, low, high, (value) => number(value, digits))];
}

function answerOf(shown) {
  if (!hasAnswer(shown)) return { answer: el("p", { class: "answer" }, "It gave no answer.") };
  const { paragraphs, table: listed, charts } = shown.answer;
  const paragraph = ({ text, style }) => el("p", { class: style === "plain" ? null : style }, text);
  return {
    answer: [paragraphs.map(paragraph), listed && table(listed.name, listed.header, listed.rows)],
    charts: charts?.map(membersChart),
  };
}

function distanceText(deviations) {
  if (deviations == null) return "never seen";
  return `${number(Math.abs(deviations), 2)} SD ${deviations > 0 ? "above" : "below"}`;
}

function unusualFeatures(unusual) {
  if (!unusual) return quiet("The typical values aren't known.");
  if (!unusual.length) return quiet("No single input is far from its typical value.");
  const line = ({ feature, value, typical, deviations }) => [
    feature,
    unbroken(shownValue(value)),
    unbroken(typical == null ? "" : number(typical)),
    unbroken(distanceText(deviations)),
  ];
  return [
    table("Unusual inputs", ["Input", "Value", "Typical", "Distance"], unusual.map(line)),
    quiet(
      "SD is the standard deviation among the cases that the model learned from. " +
        "Most of those lie within 2 SD.",
    ),
  ];
}

const hasInputs = (shown) => Object.keys(shown.inputs ?? {}).length > 0;

// Names the input that is shown in a form of its own. Any others are the values beside it.
const mainInput = (shown) => shown.picture ?? shown.text ?? shown.series?.cell;
const columnsOf = (shown) =>
  Object.entries(shown.inputs ?? {}).filter(([name]) => name !== mainInput(shown));
const hasColumns = (shown) => columnsOf(shown).length > 0;

function caseEvidence(shown) {
  const { answer, charts } = answerOf(shown);
  const origin = `${shown.model}, version ${shown.version}, ${moment(shown.time)}`;
  const columns = [answerColumn(shown, answer)];
  const second = valuesBeside(shown);
  if (hasAnswer(shown)) {
    second.push(heading("The members"), charts ?? quiet("Their answers can't be shown."));
  }
  if (second.length) columns.push(el("div", {}, second));
  return [
    el("p", { id: "context" }, contextLine(shown.context)),
    el("h2", {}, caseName(shown)),
    quiet(
      `${origin} · `,
      el("a", { href: linkTo(shown) }, "Link to this case"),
      " · ",
      el("a", { href: linkToRow(shown) }, "All its signals"),
    ),
    shown.warning && el("p", { class: "bad" }, shown.warning),
    el("div", { class: "pair" }, columns),
    shown.series && sentSeries(shown.series),
    hasColumns(shown) && !mainInput(shown) && allInputs(shown),
  ];
}

function answerColumn(shown, answer) {
  const parts = [];
  const file = shown.inputs?.[shown.picture];
  if (file) parts.push(sentPicture(file));
  const text = shown.inputs?.[shown.text];
  if (shown.text && text != null) parts.push(sentText(text));
  parts.push(heading("The model's answer"), answer);
  parts.push(heading("Why it was held"), el("ul", {}, reasonLines(shown)));
  if (shown.prediction.decision === "abstain") {
    parts.push(quiet(`The caller was told “${word(shown, "abstain")}”, which means not to act.`));
  }
  if (!hasInputs(shown)) {
    parts.push(quiet("Its inputs weren't kept. Look them up by its id or context."));
  }
  // That no value is unusual would say nothing of a picture or a sequence beside them.
  if (hasColumns(shown) && hasAnswer(shown) && (!mainInput(shown) || shown.unusual?.length)) {
    parts.push(heading("Unusual inputs"), unusualFeatures(shown.unusual));
  }
  const imputed = shown.prediction.imputed ?? [];
  if (imputed.length) parts.push(quiet(`Missing, and filled in: ${imputed.join(", ")}`));
  return el("div", {}, parts);
}

function inputsTable(name, inputs) {
  const line = ([input, value]) => [input, unbroken(shownValue(value))];
  return [
    table(name, ["Input", "Value"], inputs.slice(0, MOST_INPUTS).map(line)),
    inputs.length > MOST_INPUTS && quiet(`These are the first ${MOST_INPUTS}.`),
  ];
}

function valuesBeside(shown) {
  if (!mainInput(shown) || !hasColumns(shown)) return [];
  return [heading("The case's values"), inputsTable("The case's values", columnsOf(shown))];
}

function allInputs(shown) {
  const inputs = columnsOf(shown);
  const summary = el("summary", {}, `All ${count(inputs.length)} inputs`);
  return el("details", {}, summary, inputsTable("All inputs", inputs));
}

function reviewerName(given) {
  if (!given.reviewer) return "someone unnamed";
  return isVerified(given) ? given.reviewer : `${given.reviewer} (name not verified)`;
}

// Gives the end of a sentence that names a verdict's value, if it has one.
const asValue = ({ value }) => (value == null ? "" : `, as ${answerText(value)}`);

function verdictHistory(history) {
  if (!history.length) return null;
  const entry = (given, index) => {
    const replaced = index < history.length - 1;
    const verdict = `${given.verdict}${asValue(given)}`;
    return el(
      "li",
      replaced ? { class: "quiet" } : {},
      el("strong", {}, replaced ? `Replaced: ${verdict}` : verdict),
      `, by ${reviewerName(given)}, ${moment(given.time)}`,
      given.why && el("p", { class: "prose" }, `Amended because: ${given.why}`),
      given.note && el("p", { class: "prose" }, given.note),
    );
  };
  return [heading("Verdict"), el("ul", {}, history.map(entry))];
}

function checkboxes({ names, chosen }) {
  const checkbox = (name) =>
    el("input", { type: "checkbox", checked: chosen.includes(name) ? "" : null });
  return names.map((name) => el("label", {}, checkbox(name), ` ${name}`));
}

function choiceList({ names, chosen }) {
  const others = names.filter((name) => !chosen.includes(name));
  const options = [...others, ...chosen].map((name) => el("option", { value: name }, name));
  // Only where there is one other choice does an override say which.
  const unchosen = others.length > 1 && el("option", { value: "" }, "Choose a class");
  return [el("label", {}, "Your answer ", el("select", { required: "" }, unchosen, options))];
}

function numberFields({ names }) {
  // A number field would drop a comma in silence, and turn 1,5 into 15.
  const pattern = String.raw`\s*[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?\s*`;
  const field = () =>
    el("input", { pattern, required: "", title: "A number with a point, such as 1.5" });
  return names.map((name) => el("label", {}, `Your ${name} `, field()));
}

// The controls that the server may ask for: how each is drawn, and how its value is read.
const CONTROLS = {
  checkbox: {
    draw: checkboxes,
    read: (fields, names) =>
      Object.fromEntries(names.map((name, index) => [name, fields[index].checked])),
  },
  choice: { draw: choiceList, read: (fields) => fields[0].value },
  number: { draw: numberFields, read: (fields) => fields.map((field) => Number(field.value)) },
};

const chosenByModel = (shown) =>
  shown?.override?.control === "choice" ? shown.override.chosen[0] : null;
const overrideFields = ({ override }) => CONTROLS[override.control].draw(override);
const overrideValue = ({ override }, fields) =>
  CONTROLS[override.control].read(fields, override.names);
