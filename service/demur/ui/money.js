// The profit and the drawdown of a model with an edge, its limits, and the stops that they make.

const LIMITS = {
  position: "Largest position of a row",
  drawdown: "Fall from the peak that stops the model",
};

// Whether a stop, a limit, a paper run or a silent trial has kept a position back.
const gateDiffers = (money) => number(money.gate_profit) !== number(money.profit);

function drawdownText({ stopped_at: time, why_stopped: why }) {
  return `Stopped by its drawdown since ${moment(time)}. ${why}`;
}

function drawdownControl(model) {
  const { latest, texts } = stopsEndedByReset(model);
  async function act(why) {
    const path = modelPath(model.model, "breaker/reset");
    const reply = await api(path, { version: model.version }, { why, tripped_at: latest });
    return reply.was_tripped
      ? { text: "The stop has ended." }
      : nothingAffected("the model wasn't stopped");
  }
  const question = `Let ${model.model} take positions again?`;
  return control(model, { label: "Reset the drawdown", question, about: texts, act });
}

function limitsControl(model) {
  const shown = (name) => String(model.limits?.[name] ?? "");
  const fields = () =>
    Object.entries(LIMITS).map(([name, title]) =>
      el(
        "label",
        { class: "wide" },
        `${title} `,
        el("input", { id: `limit-${name}`, value: shown(name), inputmode: "decimal" }),
      ),
    );
  async function act(why) {
    // Only what was edited is sent, so that a colleague's newer change to the other one stands.
    const edited = Object.keys(LIMITS).filter((name) => typedLimit(name) !== shown(name));
    if (!edited.length) return nothingAffected("no limit was changed");
    const wanted = Object.fromEntries(edited.map((name) => [name, limitFrom(typedLimit(name))]));
    const { limits } = await api(modelPath(model.model, "limits"), {}, { why, ...wanted });
    const text = `Its limits are now ${limitsText(limits)}.`;
    return limits?.stopped_at ? { text: `${text} ${drawdownText(limits)}`, bad: true } : { text };
  }
  return control(model, {
    label: "Change the limits",
    question: `Limit ${model.model}?`,
    about:
      "Limits hold for all its versions. Leave one empty for none. " +
      "If the drawdown is already beyond its new limit, the model stops at once.",
    fields,
    act,
  });
}

const typedLimit = (name) => $(`limit-${name}`).value.trim();

// Refuses what is no plain number, since JSON would carry it as null, which lifts a limit.
function limitFrom(text) {
  if (!text) return null;
  const limit = Number(text);
  if (!(limit > 0 && Number.isFinite(limit))) {
    throw new Error("Write each limit as a number above 0, such as 0.5.");
  }
  return limit;
}

// Lists what a model's limits stop, as `stopsOf` does.
function limitStops(model) {
  const stops = {
    drawdown: () => ({ text: drawdownText(model.limits), ending: () => drawdownControl(model) }),
    "needs-edge": () => ({
      text:
        `Stopped, since version ${model.version} has no edge, and so can't keep the limits. ` +
        "Promote a version with an edge, or lift them.",
      ending: () => null,
    }),
  };
  return (model.limits?.holding ?? []).map((reason) => stops[reason]());
}

function drawdownFigure({ money, limits }) {
  const note =
    `From a peak of ${number(money.peak)}. ` +
    `At its deepest it was ${number(money.max_drawdown)}.`;
  const value = number(money.drawdown) + (limits?.drawdown ? ` of ${limits.drawdown}` : "");
  return figure("Drawdown", value, note, Boolean(limits?.stopped_at));
}

function limitsLine(model) {
  const text = `Its limits are ${limitsText(model.limits)}. `;
  const isLimited = model.limits?.position || model.limits?.drawdown;
  const none = "Neither its positions nor its losses are limited. ";
  return el("p", {}, isLimited ? text : none, limitsControl(model));
}

function moneyFigures(model) {
  const { money } = model;
  const since = money.since ? `, by the outcomes since ${moment(money.since)}` : "";
  const unseen = money.awaited ? ` ${count(money.awaited)} rows have no outcome yet.` : "";
  const sent =
    `After costs, on ${count(money.positions)} positions that were sent and have an outcome` +
    `${since}.${unseen}`;
  const chosen =
    `On the gate's ${count(money.gate_positions)} positions, ` +
    "with no stop, limit, paper run or silent trial.";
  return el(
    "div",
    { class: "figures" },
    figure("Profit", number(money.profit), sent, money.profit < 0),
    drawdownFigure(model),
    gateDiffers(money) && figure("It would have made", number(money.gate_profit), chosen),
  );
}

// Rows may be timed by a day, by a moment or by a plain number.
function pointTime({ time }) {
  if (typeof time === "number") return String(time);
  return time.endsWith("T00:00:00.000Z") ? time.slice(0, 10) : moment(time);
}

function profitChart(points, withGate) {
  const names = withGate ? ["gate_profit", "profit"] : ["profit"];
  const values = [0, ...names.flatMap((name) => points.map((point) => point[name]))];
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const left = 64;
  let times = 0;
  const ends = points.map((point) => (times += point.times));
  const x = scale(0, times, left, WIDTH - 2);
  const y = scale(low, high, 118, 8);
  const corners = (name) => points.map((point, index) => [x(ends[index]), y(point[name])]);
  const line = (name) =>
    shape("polyline", {
      class: "curve",
      "stroke-dasharray": name === "profit" ? null : "3 4",
      points: [[left, y(0)], ...corners(name)].join(" "),
    });
  // Zero always has a line, and a number unless that would run into another.
  const ticks = [low, high].filter((tick) => Math.abs(y(tick) - y(0)) > 14);
  return picture(
    138,
    "Profit over time",
    [0, ...ticks].map((tick) => [
      shape("line", { class: "grid", x1: left, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      caption(left - 6, y(tick) + 4, "end", number(tick, 3)),
    ]),
    names.map(line),
    caption(left, 134, "start", pointTime(points[0])),
    caption(WIDTH, 134, "end", pointTime(points.at(-1))),
  );
}

function moneyPanel(model) {
  const { money, profit_curve: points } = model;
  if (!money) return null;
  const withGate = points.some(gateDiffers);
  const chart = el(
    "div",
    {},
    heading("Profit since the first outcome"),
    points.length ? profitChart(points, withGate) : quiet("No position has an outcome yet."),
    withGate && quiet("The dashed line is what it would have made."),
  );
  const figures = el("div", {}, moneyFigures(model), limitsLine(model));
  return el("div", { class: "pair" }, figures, chart);
}

// The columns that money adds to the table of subgroups, as functions of a subgroup by their title.
function moneyColumns({ money }) {
  if (!money) return {};
  const column = (name) => (subgroup) => number(subgroup.money[name]);
  const columns = { Profit: column("profit"), Drawdown: column("drawdown") };
  return gateDiffers(money) ? { ...columns, "Would have made": column("gate_profit") } : columns;
}
