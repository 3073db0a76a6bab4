// Each model's state in a word, and which models need a look. It is what the overview says first.

// Gives the `text` of a model's state, and its `tone`: "good", "wary" or "bad".
function modelState(model) {
  const whole = [];
  if (model.halts.some((halt) => !halt.keys.length)) whole.push("halted");
  if (model.wholly_stopped || model.limits?.holding.length) whole.push("stopped");
  if (whole.length) return { text: whole.join(" and "), tone: "bad" };

  const partly = [];
  // A halt with a warning has met no row so far.
  if (model.halts.some((halt) => !halt.warning)) partly.push("partly halted");
  if (trippedParts(model).length) partly.push("partly stopped");
  const trial = [];
  if (model.silent) trial.push("in a silent trial");
  else if (model.on_paper) trial.push("on paper");
  if (partly.length) return { text: [...trial, ...partly].join(", "), tone: "bad" };
  return trial.length ? { text: trial[0], tone: "wary" } : { text: "live", tone: "good" };
}

function stateBadge(model) {
  const { text, tone } = modelState(model);
  return el("span", { class: `badge ${tone}` }, text);
}

function thingsToLookAt(model) {
  const things = [];
  if (model.recovery?.shows === "kept") things.push("it would keep its promise again");
  for (const rate of promisedRates(model)) {
    const name = rate.title.toLowerCase();
    if (fallsShort(model, rate, model)) things.push(`${name} is worse than promised`);
  }
  if (!model.watched) things.push("no breaker watches it");
  if (model.nearest_trip?.nearness > 0.5) things.push("the breaker is over halfway to a trip");
  const limit = model.limits?.drawdown;
  const isFarDown = limit && model.money?.drawdown > limit / 2;
  if (isFarDown) things.push("its drawdown is over half its limit");
  if (model.drift?.shown) things.push("its rows have drifted");
  if (model.challenge?.better === "shadow") things.push("a challenger is better");
  return things.join("; ") || "nothing";
}

// The cards keep their order, so that no button moves under a hand. This leads to each of them.
function glanceTable(models) {
  if (models.length < 2) return null;
  const line = (model, index) => {
    const link = el("a", { href: "#overview", "data-place": `to ${model.model}` }, model.model);
    link.onclick = (event) => {
      event.preventDefault();
      const title = $("models").querySelectorAll("article h2")[index];
      title.focus({ preventScroll: true });
      title.scrollIntoView();
    };
    return [link, stateBadge(model), thingsToLookAt(model), count(model.reviews_open)];
  };
  const header = ["Model", "State", "Also look at", "Open cases"];
  return el("div", { class: "card" }, table("All models", header, models.map(line)));
}
