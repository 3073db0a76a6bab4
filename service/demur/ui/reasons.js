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
  return value / threshold < 1.05 ? "just over the limit" : `${number(value / threshold, 2)} times the limit`;
}

const targetOf = (reason, it) => reason.target ?? it.targets[0];
const labelOf = (reason, it) => (it.prediction.labels ? targetOf(reason, it) : it.prediction.label);
const limitOf = (limit) => (limit == null ? "" : ` The limit is ${limit}.`);
const inUnits = (reason) => `about ±${number(reason.value, 3)}, in its own units.${limitOf(reason.threshold && `±${number(reason.threshold, 3)}`)}`;

const EXPLANATIONS = {
  risk: (reason, it) =>
    labelOf(reason, it) != null
      ? `The model isn't sure. It puts the chance that ${it.classes ? "" : "its label for "}“${labelOf(reason, it)}” is wrong at ${percent(reason.value)}.${limitOf(percent(reason.threshold))}`
      : `The model isn't sure. It expects to miss ${targetOf(reason, it)} by ${inUnits(reason)}`,
  disagreement(reason, it) {
    const start = "The model is a panel of separately trained members, and they disagree";
    if (labelOf(reason, it) == null) return `${start}. They differ on ${targetOf(reason, it)} by ${inUnits(reason)}`;
    const chances = it.members?.map((member) => member[labelOf(reason, it)]);
    const range = chances ? ` Their chances of “${labelOf(reason, it)}” run from ${percent(Math.min(...chances))} to ${percent(Math.max(...chances))}.` : "";
    return `${start}.${range}${reason.threshold ? ` The disagreement is ${timesTheLimit(reason)}.` : ""}`;
  },
  novelty(reason, it) {
    const start = "Taken together, the inputs are unlike those that the model learned from";
    const extent = reason.threshold ? `: their distance from a typical case is ${timesTheLimit(reason)}` : "";
    if (it.picture) return `The picture is unlike those that the model learned from${extent.replace("their", "its")}. What stands out most: ${reason.feature}.`;
    if (!Object.hasOwn(it.inputs, reason.feature)) return `${start}${extent}. No single input is to blame.`;
    const typical = it.unusual?.find((own) => own.feature === reason.feature)?.typical;
    const compared = typical == null ? ", given the other inputs" : `, where ${number(typical)} is typical`;
    return `${start}${extent}. What stands out most is ${reason.feature}, at ${shownValue(it.inputs[reason.feature])}${compared}.`;
  },
  loss_chance: (reason) => `The model puts the chance that a position loses at ${percent(reason.value)}.${limitOf(percent(reason.threshold))}`,
  "between-cuts": (reason, it) =>
    `The chance of “${it.positive}” is ${percent(reason.value)}. That is too high to rule it out, which takes less than ` +
    `${percent(it.cuts.rule_out)}, and too low to rule it in, which takes ${percent(it.cuts.rule_in)}.`,
  "no-gate": () => "The model has no limits set, so a person sees every case.",
  "no-promise": (reason, it) =>
    it.subgroup
      ? `The model hasn't been shown to be reliable for the ${it.by} “${it.subgroup}”, so a person sees every such case.`
      : `The model's reliability depends on the ${it.by}, and this case names none that the model was tested for.`,
  breaker: () => "The breaker had stopped the model, because outcomes broke its promise. Its answer may not be reliable.",
  halted: () => "A person had halted the model for this row. Its answer may not be reliable.",
  stale: () => "The inputs repeat those of an earlier row under a later time, as from a frozen feed. They may be out of date, and so may the answer.",
  "invalid-row": (reason) => `The row was faulty${reason.feature ? ` in ${reason.feature}` : ""}, so the model couldn't answer it.`,
  "invalid-output": () => "A member of the model gave an output that is no valid number.",
};

// A case with no reason was let through at first, and held when the caller asked again.
function briefReasons(it) {
  return it.prediction.reasons.map(({ code }) => BRIEFLY[code] ?? code).join(", ") || "held on a retry";
}

function reasonLines(it) {
  if (!it.prediction.reasons.length) return el("li", {}, "A halt or a stop was in force when the caller asked again.");
  const line = (reason) => {
    const lesser = reason.decision === "reduce" && ` This alone would have meant “${word(it, "reduce")}”, and no review.`;
    return el("li", {}, EXPLANATIONS[reason.code]?.(reason, it) ?? reason.code, lesser);
  };
  return it.prediction.reasons.toSorted((a, b) => (a.decision === "reduce") - (b.decision === "reduce")).map(line);
}
