// What a reviewer sees of one case.

const MOST_INPUTS = 500;
const MOST_CLASSES = 3;

const shownValue = (value) =>
  value == null ? "missing" : typeof value === "number" ? number(value, 7) : value;

// A faulty row has no numbers and no label, but it keeps the fields of its kind of model.
const hasAnswer = ({ prediction }) => prediction.mean != null;
const hasFindings = ({ prediction }) => "labels" in prediction;

function chanceChart(name, mean, members) {
  const line = (name, point, whole) => ({ name, point, ends: [0, point], whole });
  const lines = members.map((member, index) => line(`member ${index}`, member[name]));
  const format = (share) => `${Math.round(100 * share)}%`;
  const title = `Each member's probability of ${name}`;
  return [quiet(title), dotChart(title, [...lines, line("together", mean[name], true)], 0, 1, format)];
}

function findingsAnswer({ prediction, members }) {
  const { labels, label_set: kept, mean } = prediction;
  const doubtful = Object.keys(mean).sort((a, b) => Math.abs(mean[a] - 0.5) - Math.abs(mean[b] - 0.5));
  const open = (kept ?? []).filter((name) => !labels[name]);
  return {
    answer: [
      el("p", { class: "answer" }, findingsOf(labels)),
      open.length > 0 && el("p", {}, `Not ruled out: ${open.join(", ")}.`),
      table("Findings", ["Finding", "Chance", "Label"], Object.keys(mean).map((name) => [name, percent(mean[name]), labels[name] ? "present" : "absent"])),
    ],
    charts: members && doubtful.slice(0, MOST_CLASSES).map((name) => chanceChart(name, mean, members)),
  };
}

function classAnswer({ prediction, members, positive }) {
  const { label, label_set: labels, mean } = prediction;
  const likeliest = Object.keys(mean).sort((a, b) => mean[b] - mean[a]);
  // With two classes, one picture says it all. A cut can make the label the less likely one.
  const drawn = likeliest.length === 2 ? [label] : likeliest.slice(0, MOST_CLASSES);
  return {
    answer: [
      el("p", { class: "answer" }, `${label}, ${percent(mean[label])}`),
      label !== likeliest[0] && mean[label] < 0.5 && quiet("This is the less likely class. The model is set to flag it even at a low chance, so that few are missed."),
      labels && !positive && quiet(labels.length ? `The classes that it finds likely: ${labels.join(", ")}.` : "No class is likely enough to stand."),
    ],
    charts: members && drawn.map((name) => chanceChart(name, mean, members)),
  };
}

function numberAnswer({ prediction, members, targets }) {
  const of = (value, index) => (targets.length > 1 ? value[index] : value);
  const line = (name, point, variance, whole) => {
    const deviation = Math.sqrt(variance ?? 0);
    return { name, point, ends: [point - deviation, point + deviation], whole };
  };
  const chart = (target, index) => {
    const lines = members.map((it, at) => line(`member ${at}`, of(it.mean, index), it.variance && of(it.variance, index)));
    lines.push(line("together", of(prediction.mean, index), of(prediction.total_variance, index), true));
    const ends = lines.flatMap((it) => it.ends);
    const [low, high] = [Math.min(...ends), Math.max(...ends)];
    // Enough digits to tell the ticks apart, however far from zero they lie.
    const digits = 2 + Math.max(0, Math.ceil(Math.log10(Math.max(-low, high) / (high - low)))) || 3;
    const title = `Each member's ${target}, give or take one standard deviation`;
    return [quiet(title), dotChart(title, lines, low, high, (value) => number(value, Math.min(digits, 9)))];
  };
  const answer = (target, index) => {
    const ends = of(prediction.interval, index).map((end) => (end == null ? "no limit" : number(end)));
    return [
      el("p", { class: "answer" }, `${target} = ${number(of(prediction.mean, index), 5)}`),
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

function unusualFeatures(unusual) {
  if (!unusual) return quiet("The typical values aren't known.");
  if (!unusual.length) return quiet("No single input is far from its typical value.");
  const distance = (deviations) =>
    deviations == null ? "never seen" : `${number(Math.abs(deviations), 2)} SD ${deviations > 0 ? "above" : "below"}`;
  const line = (it) => [it.feature, ...[shownValue(it.value), it.typical == null ? "" : number(it.typical), distance(it.deviations)].map(unbroken)];
  return [
    table("Unusual inputs", ["Input", "Value", "Typical", "Distance"], unusual.map(line)),
    quiet("SD is the standard deviation among the cases that the model learned from. Most of those lie within 2 SD."),
  ];
}

// Browsers tell PNG from JPEG by the content.
const sentPicture = (it) => el("img", { src: `data:image/png;base64,${it.inputs[it.picture]}`, alt: "The picture of this case, as it was sent" });

function caseEvidence(shown) {
  const { answer, charts } = answerOf(shown);
  const inputs = Object.entries(shown.inputs ?? {}).map(([name, value]) => [name, unbroken(shownValue(value))]);
  const hasColumns = !shown.picture && inputs.length > 0;
  const imputed = shown.prediction.imputed ?? [];
  return [
    el("p", { id: "context" }, contextLine(shown.context)),
    el("h2", {}, caseName(shown)),
    quiet(`${shown.model}, version ${shown.version}, ${moment(shown.time)} · `, el("a", { href: linkTo(shown) }, "Link to this case")),
    shown.warning && el("p", { class: "bad" }, shown.warning),
    el(
      "div",
      { class: "pair" },
      el(
        "div",
        {},
        shown.inputs?.[shown.picture] && sentPicture(shown),
        heading("The model's answer"),
        answer,
        heading("Why it was held"),
        el("ul", {}, reasonLines(shown)),
        shown.prediction.decision === "abstain" && quiet(`The caller was told “${word(shown, "abstain")}”, which means not to act.`),
        inputs.length === 0 && quiet("Its inputs weren't kept. Look them up by its id or context."),
        hasColumns && hasAnswer(shown) && [heading("Unusual inputs"), unusualFeatures(shown.unusual)],
        imputed.length > 0 && quiet(`Missing, and filled in: ${imputed.join(", ")}`),
      ),
      hasAnswer(shown) && el("div", {}, heading("The members"), charts ?? quiet("Their answers can't be shown.")),
    ),
    hasColumns && el(
      "details",
      {},
      el("summary", {}, `All ${count(inputs.length)} inputs`),
      table("All inputs", ["Input", "Value"], inputs.slice(0, MOST_INPUTS)),
      inputs.length > MOST_INPUTS && quiet(`These are the first ${MOST_INPUTS}.`),
    ),
  ];
}

function verdictHistory(history) {
  const entry = (it, index) => {
    const name = it.reviewer ? `${it.reviewer}${isVerified(it) ? "" : " (name not verified)"}` : "someone unnamed";
    const replaced = index < history.length - 1;
    return el(
      "li",
      replaced ? { class: "quiet" } : {},
      el("strong", {}, `${replaced ? "Replaced: " : ""}${it.verdict}${it.value == null ? "" : `, as ${answerText(it.value)}`}`),
      `, by ${name}, ${moment(it.time)}`,
      it.why && el("p", { class: "prose" }, `Amended because: ${it.why}`),
      it.note && el("p", { class: "prose" }, it.note),
    );
  };
  return history.length > 0 && [heading("Verdict"), el("ul", {}, history.map(entry))];
}

function overrideFields({ classes, targets, prediction }) {
  if (hasFindings({ prediction })) {
    return targets.map((name) => el("label", {}, el("input", { type: "checkbox", checked: prediction.labels?.[name] ? "" : null }), ` ${name}`));
  }
  if (classes) {
    const others = classes.filter((name) => name !== prediction.label);
    const own = classes.filter((name) => name === prediction.label);
    const options = [...others, ...own].map((name) => el("option", { value: name }, name));
    // Only where there is one other class does an override say which.
    const unchosen = others.length > 1 && el("option", { value: "" }, "Choose a class");
    return [el("label", {}, "Your answer ", el("select", { required: "" }, unchosen, options))];
  }
  // A number field would drop a comma in silence, and turn 1,5 into 15.
  const pattern = String.raw`\s*[+\-]?(\d+\.?\d*|\.\d+)([eE][+\-]?\d+)?\s*`;
  const field = () => el("input", { pattern, required: "", title: "A number with a point, such as 1.5" });
  return targets.map((target) => el("label", {}, `Your ${target} `, field()));
}
