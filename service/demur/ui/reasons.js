// Why a case was held, in words. Every figure comes with its meaning.

const BRIEFLY = {
  "no-gate": "always reviewed",
  "no-promise": "no promise for this group",
  breaker: "model stopped",
  halted: "halted",
  drawdown: "stopped by its losses",
  "needs-edge": "can't keep its limits",
  "position-limit": "position cut",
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

function explainNovelty(reason, shown) {
  const { feature } = reason;
  const extent = reason.threshold
    ? `: their distance from a typical case is ${timesTheLimit(reason)}`
    : "";
  const start = `Taken together, the inputs are unlike those that the model learned from${extent}.`;
  if (!Object.hasOwn(shown.inputs, feature)) return `${start} No single input is to blame.`;
  const value = shownValue(shown.inputs[feature]);
  const typical = shown.unusual?.find((input) => input.feature === feature)?.typical;
  const compared =
    typical == null ? "given the other inputs" : `where ${number(typical)} is typical`;
  return `${start} What stands out most is ${feature}, at ${value}, ${compared}.`;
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

// By the reason's code. Each takes the reason and the case that is shown. The server explains
// those whose meaning depends on the model.
const EXPLANATIONS = {
  novelty: explainNovelty,
  "no-gate": () => "The model has no limits set, so a person sees every case.",
  "no-promise": explainNoPromise,
  breaker: () =>
    "The breaker had stopped the model, because outcomes broke its promise. " +
    "Its answer may not be reliable.",
  halted: () => "A person had halted the model for this row. Its answer may not be reliable.",
  drawdown: () => "The model's profit had fallen from its peak by the limit, which stopped it.",
  "needs-edge": () => "The model had limits, which this version can't keep, since it has no edge.",
  "position-limit": ({ value, threshold }) =>
    `The position was cut from ${number(value)} to the limit of ${threshold}.`,
  stale: () =>
    "The inputs repeat those of an earlier row under a later time, as from a frozen feed. " +
    "They may be out of date, and so may the answer.",
  "invalid-row": explainInvalidRow,
  "invalid-output": () => "A member of the model gave an output that is no valid number.",
};

// A case with no reason was let through at first, and held when the caller asked again.
function briefReasons({ prediction, brief_reasons: ofModel }) {
  if (!prediction.reasons.length) return "held on a retry";
  return prediction.reasons.map(({ code }) => ofModel[code] ?? BRIEFLY[code] ?? code).join(", ");
}

// Lists the reasons in full. Those that alone would have meant no review come last.
function reasonLines(shown) {
  const { reasons } = shown.prediction;
  if (!reasons.length) {
    return el("li", {}, "A halt or a stop was in force when the caller asked again.");
  }
  const isLesser = (reason) => reason.decision === "reduce";
  const line = (reason) => {
    const explanation =
      shown.explanations[reasons.indexOf(reason)] ??
      EXPLANATIONS[reason.code]?.(reason, shown) ??
      reason.code;
    if (!isLesser(reason)) return el("li", {}, explanation);
    const caveat = ` This alone would have meant “${word(shown, "reduce")}”, and no review.`;
    return el("li", {}, explanation, caveat);
  };
  return [...reasons.filter((reason) => !isLesser(reason)), ...reasons.filter(isLesser)].map(line);
}
