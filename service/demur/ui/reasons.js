// Why a case was held, in words. Every figure comes with its meaning.

const BRIEFLY = {
  disagreement: "members disagree",
  risk: "too uncertain",
  loss_chance: "may lose",
  novelty: "unusual case",
  "between-cuts": "neither ruled out nor in",
  "no-gate": "always reviewed",
  "no-promise": "no promise for this group",
  breaker: "model stopped",
  halted: "halted",
  stale: "repeats an earlier row",
  "invalid-row": "faulty row",
  "invalid-output": "model failed",
};

function timesTheLimit({ value, threshold }) {
  // JSON has no infinity, which is the novelty of a category that training never saw.
  if (value == null) return "far beyond the limit";
  return value / threshold < 1.05
    ? "just over the limit"
    : `${number(value / threshold, 2)} times the limit`;
}

const targetOf = (reason, shown) => reason.target ?? shown.targets[0];
const labelOf = (reason, shown) =>
  shown.prediction.labels ? targetOf(reason, shown) : shown.prediction.label;
const limitOf = (limit) => (limit == null ? "" : ` The limit is ${limit}.`);

function inUnits({ value, threshold }) {
  const limit = threshold ? `±${number(threshold, 3)}` : threshold;
  return `about ±${number(value, 3)}, in its own units.${limitOf(limit)}`;
}

const asChance = ({ value, threshold }) => `${percent(value)}.${limitOf(percent(threshold))}`;

function explainRisk(reason, shown) {
  const start = "The model isn't sure.";
  const label = labelOf(reason, shown);
  if (label == null) {
    return `${start} It expects to miss ${targetOf(reason, shown)} by ${inUnits(reason)}`;
  }
  const answer = shown.classes ? `“${label}”` : `its label for “${label}”`;
  return `${start} It puts the chance that ${answer} is wrong at ${asChance(reason)}`;
}

function explainDisagreement(reason, shown) {
  const sentences = ["The model is a panel of separately trained members, and they disagree."];
  const label = labelOf(reason, shown);
  if (label == null) {
    sentences.push(`They differ on ${targetOf(reason, shown)} by ${inUnits(reason)}`);
    return sentences.join(" ");
  }
  if (shown.members) {
    const chances = shown.members.map((member) => member[label]);
    const lowest = percent(Math.min(...chances));
    const highest = percent(Math.max(...chances));
    sentences.push(`Their chances of “${label}” run from ${lowest} to ${highest}.`);
  }
  if (reason.threshold) sentences.push(`The disagreement is ${timesTheLimit(reason)}.`);
  return sentences.join(" ");
}

function explainNovelty(reason, shown) {
  const { feature } = reason;
  const extent = (whose) =>
    reason.threshold ? `: ${whose} distance from a typical case is ${timesTheLimit(reason)}` : "";
  const unlike = "unlike those that the model learned from";
  if (shown.picture) {
    return `The picture is ${unlike}${extent("its")}. What stands out most: ${feature}.`;
  }
  const start = `Taken together, the inputs are ${unlike}${extent("their")}.`;
  if (!Object.hasOwn(shown.inputs, feature)) return `${start} No single input is to blame.`;
  const value = shownValue(shown.inputs[feature]);
  const typical = shown.unusual?.find((input) => input.feature === feature)?.typical;
  const compared =
    typical == null ? "given the other inputs" : `where ${number(typical)} is typical`;
  return `${start} What stands out most is ${feature}, at ${value}, ${compared}.`;
}

function explainBetweenCuts(reason, { positive, cuts }) {
  return (
    `The chance of “${positive}” is ${percent(reason.value)}. ` +
    `That is too high to rule it out, which takes less than ${percent(cuts.rule_out)}, ` +
    `and too low to rule it in, which takes ${percent(cuts.rule_in)}.`
  );
}

function explainNoPromise(reason, { by, subgroup }) {
  if (subgroup) {
    return (
      `The model hasn't been shown to be reliable for the ${by} “${subgroup}”, ` +
      "so a person sees every such case."
    );
  }
  return (
    `The model's reliability depends on the ${by}, ` +
    "and this case names none that the model was tested for."
  );
}

function explainInvalidRow({ feature }) {
  const where = feature ? ` in ${feature}` : "";
  return `The row was faulty${where}, so the model couldn't answer it.`;
}

// By the reason's code. Each takes the reason and the case that is shown.
const EXPLANATIONS = {
  risk: explainRisk,
  disagreement: explainDisagreement,
  novelty: explainNovelty,
  loss_chance: (reason) => `The model puts the chance that a position loses at ${asChance(reason)}`,
  "between-cuts": explainBetweenCuts,
  "no-gate": () => "The model has no limits set, so a person sees every case.",
  "no-promise": explainNoPromise,
  breaker: () =>
    "The breaker had stopped the model, because outcomes broke its promise. " +
    "Its answer may not be reliable.",
  halted: () => "A person had halted the model for this row. Its answer may not be reliable.",
  stale: () =>
    "The inputs repeat those of an earlier row under a later time, as from a frozen feed. " +
    "They may be out of date, and so may the answer.",
  "invalid-row": explainInvalidRow,
  "invalid-output": () => "A member of the model gave an output that is no valid number.",
};

// A case with no reason was let through at first, and held when the caller asked again.
function briefReasons({ prediction }) {
  if (!prediction.reasons.length) return "held on a retry";
  return prediction.reasons.map(({ code }) => BRIEFLY[code] ?? code).join(", ");
}

// Lists the reasons in full. Those that alone would have meant no review come last.
function reasonLines(shown) {
  const { reasons } = shown.prediction;
  if (!reasons.length) {
    return el("li", {}, "A halt or a stop was in force when the caller asked again.");
  }
  const isLesser = (reason) => reason.decision === "reduce";
  const line = (reason) => {
    const explanation = EXPLANATIONS[reason.code]?.(reason, shown) ?? reason.code;
    if (!isLesser(reason)) return el("li", {}, explanation);
    const caveat = ` This alone would have meant “${word(shown, "reduce")}”, and no review.`;
    return el("li", {}, explanation, caveat);
  };
  return [...reasons.filter((reason) => !isLesser(reason)), ...reasons.filter(isLesser)].map(line);
}
