// What a reviewer sees of one case.

const MOST_INPUTS = 500;
const MOST_CLASSES = 3;

function shownValue(value) {
  if (value == null) return "missing";
  return typeof value === "number" ? number(value, 7) : value;
}

// A faulty row has no numbers and no label, but it keeps the fields of its kind of model.
const hasAnswer = ({ prediction }) => prediction.mean != null;
const hasFindings = ({ prediction }) => "labels" in prediction;

function chanceChart(name, mean, members) {
  const line = (name, point, whole) => ({ name, point, ends: [0, point], whole });
  const lines = members.map((member, index) => line(`member ${index}`, member[name]));
  const format = (share) => `${Math.round(100 * share)}%`;
  const title = `Each member's probability of ${name}`;
  return [
    quiet(title),
    dotChart(title, [...lines, line("together", mean[name], true)], 0, 1, format),
  ];
}

function findingsAnswer({ prediction, members }) {
  const { labels, label_set: kept, mean } = prediction;
  const doubtful = Object.keys(mean).sort(
    (a, b) => Math.abs(mean[a] - 0.5) - Math.abs(mean[b] - 0.5),
  );
  const open = (kept ?? []).filter((name) => !labels[name]);
  const line = (name) => [name, percent(mean[name]), labels[name] ? "present" : "absent"];
  return {
    answer: [
      el("p", { class: "answer" }, findingsOf(labels)),
      open.length > 0 && el("p", {}, `Not ruled out: ${open.join(", ")}.`),
      table("Findings", ["Finding", "Chance", "Label"], Object.keys(mean).map(line)),
    ],
    charts:
      members && doubtful.slice(0, MOST_CLASSES).map((name) => chanceChart(name, mean, members)),
  };
}

function classAnswer({ prediction, members, positive }) {
  const { label, label_set: labels, mean } = prediction;
  const likeliest = Object.keys(mean).sort((a, b) => mean[b] - mean[a]);
  // With two classes, one picture says it all. A cut can make the label the less likely one.
  const drawn = likeliest.length === 2 ? [label] : likeliest.slice(0, MOST_CLASSES);
  const answer = [el("p", { class: "answer" }, `${label}, ${percent(mean[label])}`)];
  if (label !== likeliest[0] && mean[label] < 0.5) {
    const why = "The model is set to flag it even at a low chance, so that few are missed.";
    answer.push(quiet(`This is the less likely class. ${why}`));
  }
  if (labels && !positive) {
    const likely = `The classes that it finds likely: ${labels.join(", ")}.`;
    answer.push(quiet(labels.length ? likely : "No class is likely enough to stand."));
  }
  return { answer, charts: members && drawn.map((name) => chanceChart(name, mean, members)) };
}

// Gives enough digits to tell a chart's ticks apart, however far from zero they lie.
function tickDigits(low, high) {
  const shared = Math.ceil(Math.log10(Math.max(-low, high) / (high - low)));
  if (Number.isNaN(shared)) return 3;
  return Math.min(2 + Math.max(0, shared), 9);
}

function numberAnswer({ prediction, members, targets }) {
  const ofTarget = (value, index) => (targets.length > 1 ? value[index] : value);
  const line = (name, point, variance, whole) => {
    const deviation = Math.sqrt(variance ?? 0);
    return { name, point, ends: [point - deviation, point + deviation], whole };
  };
  const chart = (target, index) => {
    const lines = members.map((member, position) => {
      const variance = member.variance ? ofTarget(member.variance, index) : null;
      return line(`member ${position}`, ofTarget(member.mean, index), variance);
    });
    lines.push(
      line(
        "together",
        ofTarget(prediction.mean, index),
        ofTarget(prediction.total_variance, index),
        true,
      ),
    );
    const ends = lines.flatMap((drawn) => drawn.ends);
    const low = Math.min(...ends);
    const high = Math.max(...ends);
    const digits = tickDigits(low, high);
    const title = `Each member's ${target}, give or take one standard deviation`;
    return [quiet(title), dotChart(title, lines, low, high, (value) => number(value, digits))];
  };
  const answer = (target, index) => {
    const ends = ofTarget(prediction.interval, index).map((end) =>
      end == null ? "no limit" : number(end),
    );
    return [
      el("p", { class: "answer" }, `${target} = ${number(ofTarget(prediction.mean, index), 5)}`),
      quiet(`It most likely lies from ${ends.join(" to ")}.`),
    ];
  };
  return { answer: targets.map(answer), charts: members && targets.map(chart) };
}

function answerOf(shown) {
  if (!hasAnswer(shown)) return { answer: el("p", { class: "answer" }, "It gave no answer.") };
  if (hasFindings(shown)) return findingsAnswer(shown);
  return shown.classes ? classAnswer(shown) : numberAnswer(shown);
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

// Browsers tell PNG from JPEG by the content.
function sentPicture(shown) {
  const src = `data:image/png;base64,${shown.inputs[shown.picture]}`;
  return el("img", { src, alt: "The picture of this case, as it was sent" });
}

const hasInputs = (shown) => Object.keys(shown.inputs ?? {}).length > 0;
const hasColumns = (shown) => !shown.picture && hasInputs(shown);

function caseEvidence(shown) {
  const { answer, charts } = answerOf(shown);
  const origin = `${shown.model}, version ${shown.version}, ${moment(shown.time)}`;
  const columns = [answerColumn(shown, answer)];
  if (hasAnswer(shown)) {
    columns.push(
      el("div", {}, heading("The members"), charts ?? quiet("Their answers can't be shown.")),
    );
  }
  return [
    el("p", { id: "context" }, contextLine(shown.context)),
    el("h2", {}, caseName(shown)),
    quiet(`${origin} · `, el("a", { href: linkTo(shown) }, "Link to this case")),
    shown.warning && el("p", { class: "bad" }, shown.warning),
    el("div", { class: "pair" }, columns),
    hasColumns(shown) && allInputs(shown),
  ];
}

function answerColumn(shown, answer) {
  const parts = [];
  if (shown.inputs?.[shown.picture]) parts.push(sentPicture(shown));
  parts.push(heading("The model's answer"), answer);
  parts.push(heading("Why it was held"), el("ul", {}, reasonLines(shown)));
  if (shown.prediction.decision === "abstain") {
    parts.push(quiet(`The caller was told “${word(shown, "abstain")}”, which means not to act.`));
  }
  if (!hasInputs(shown)) {
    parts.push(quiet("Its inputs weren't kept. Look them up by its id or context."));
  }
  if (hasColumns(shown) && hasAnswer(shown)) {
    parts.push(heading("Unusual inputs"), unusualFeatures(shown.unusual));
  }
  const imputed = shown.prediction.imputed ?? [];
  if (imputed.length) parts.push(quiet(`Missing, and filled in: ${imputed.join(", ")}`));
  return el("div", {}, parts);
}

function allInputs(shown) {
  const inputs = Object.entries(shown.inputs);
  const line = ([name, value]) => [name, unbroken(shownValue(value))];
  return el(
    "details",
    {},
    el("summary", {}, `All ${count(inputs.length)} inputs`),
    table("All inputs", ["Input", "Value"], inputs.slice(0, MOST_INPUTS).map(line)),
    inputs.length > MOST_INPUTS && quiet(`These are the first ${MOST_INPUTS}.`),
  );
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

function overrideFields({ classes, targets, prediction }) {
  if (hasFindings({ prediction })) {
    const checkbox = (name) =>
      el("input", { type: "checkbox", checked: prediction.labels?.[name] ? "" : null });
    return targets.map((name) => el("label", {}, checkbox(name), ` ${name}`));
  }
  if (classes) {
    const others = classes.filter((name) => name !== prediction.label);
    const predicted = classes.filter((name) => name === prediction.label);
    const options = [...others, ...predicted].map((name) => el("option", { value: name }, name));
    // Only where there is one other class does an override say which.
    const unchosen = others.length > 1 && el("option", { value: "" }, "Choose a class");
    return [el("label", {}, "Your answer ", el("select", { required: "" }, unchosen, options))];
  }
  // A number field would drop a comma in silence, and turn 1,5 into 15.
  const pattern = String.raw`\s*[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?\s*`;
  const field = () =>
    el("input", { pattern, required: "", title: "A number with a point, such as 1.5" });
  return targets.map((target) => el("label", {}, `Your ${target} `, field()));
}
