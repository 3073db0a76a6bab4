// Each model's recent decisions, and its live figures beside what it promised.

function figure(title, value, note, bad = false) {
  return el("div", {}, heading(title), el("p", { class: bad ? "answer bad" : "answer" }, value), quiet(note));
}

function breakerLine(model) {
  if (!model.breaker_tripped) {
    return quiet(model.promise ?? "It makes no promise, so no breaker watches it. See demur calibrate --max-error.");
  }
  const button = el("button", {}, "Reset the breaker");
  button.onclick = guarded(async () => {
    if (!confirm(`Let ${model.model} trade again?`)) return;
    await api(`${modelPath(model.model)}/breaker/reset?${new URLSearchParams({ version: model.version })}`, {});
    await loadOverview();
  });
  const text = `Stopped by the breaker since ${moment(model.tripped_at)}. ${model.why_tripped} `;
  return el("p", {}, el("span", { class: "bad", role: "alert" }, text), button);
}

function modelCard(model) {
  const { periods, live_error: error, promised_error: promised, claimed_coverage: claimed } = model;
  const total = (name) => periods.reduce((sum, period) => sum + period.decisions[name], 0);
  const legend = DECISIONS.map((name) => [el("span", { class: name }, "■"), ` ${name} ${count(total(name))}\u2003`]);
  const promise = promised == null ? "No promise" : `Promised: at most ${percent(promised)}`;
  return el(
    "article",
    { class: "card" },
    el("h2", {}, `${model.model}, version ${model.version}`),
    breakerLine(model),
    el(
      "div",
      { class: "figures" },
      figure(
        "Live error among trades",
        percent(error),
        `${promise}. ${count(model.trades_judged)} of ${count(model.trades)} trades judged.`,
        promised != null && error > promised,
      ),
      figure("Live coverage", percent(model.live_coverage), claimed == null ? "No claim." : `Claimed: ${percent(claimed)}.`),
      figure("Rows with outcomes", `${count(model.outcomes)} of ${count(model.rows)}`, "The rest can hide errors."),
      figure("Open cases", count(model.reviews_open), "Of all versions."),
    ),
    el(
      "div",
      { class: "pair" },
      el("div", {}, heading("Decisions, of all versions"), decisionChart(periods), quiet(legend)),
      el("div", {}, heading("Mean disagreement, of all versions"), disagreementChart(periods)),
    ),
  );
}

async function loadOverview() {
  const { models } = await api(`overview?hours=${$("hours").value}`);
  $("models").replaceChildren(...models.map(modelCard));
}
