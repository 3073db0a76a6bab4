// The breaker's evidence: what tripped it, what a stopped model would have done since, how near a
// running one is to a trip, and the error by day.

const SMOOTHED_ROWS = 200; // the line gives the error in about so many of the latest rows
const PLOT = { left: 64, top: 8, bottom: 118 };

const inSubgroup = ({ subgroup, text }) => (subgroup == null ? text : `${subgroup}: ${text}`);

// Takes a model, one of its subgroups, which has a name, or the event of a reset.
function recoveryTexts({ recovery, name }) {
  if (!recovery) return [];
  const claims = recovery.claims.map((claim) => (name ? claim.text : inSubgroup(claim)));
  return [recovery.text, ...claims];
}

// `stopped` is a model, or one of its subgroups. A stop from an older journal has no figures.
function tripEvidence(stopped) {
  const [headline, ...claims] = recoveryTexts(stopped);
  return el(
    "div",
    { class: "trip" },
    stopped.trip && el("p", {}, stopped.trip.text),
    headline && el("p", {}, el("strong", {}, headline)),
    claims.map((text) => quiet(text)),
    historyCharts(stopped, stopped.trip, stopped.name),
  );
}

// Says what a trip or a reset rested on, for the audit trail.
function eventEvidence(event) {
  const texts = event.trip ? [event.trip.text] : recoveryTexts(event);
  return texts.length > 0 && quiet(texts.join(" "));
}

function watchText(model) {
  if (model.promise) return model.promise;
  return model.watched
    ? "It makes no promise about its losing trades, so the breaker watches only its profit."
    : "It makes no promise, so no breaker watches it. See demur calibrate --max-error.";
}

function nearnessFigure({ nearest_trip: nearest }) {
  if (!nearest) return null;
  const gauge = el("meter", {
    value: nearest.nearness,
    high: 0.5,
    optimum: 0,
    "aria-label": "How near the breaker is to a trip",
  });
  return el(
    "div",
    {},
    heading("How near a trip is"),
    el("p", { class: "answer" }, gauge, ` ${Math.round(100 * nearest.nearness)}% of the way`),
    quiet(`${inSubgroup(nearest)} From 1 on, each doubling fills an equal part of the bar.`),
  );
}

// A model that is wholly stopped has its charts beside its stop.
function breakerPanel(model) {
  if (model.wholly_stopped) return null;
  return historyCharts(model, null, null, nearnessFigure(model));
}

function historyCharts({ history = [] }, trip, subgroup, beside = null) {
  // The profit has a chart of its own elsewhere, so here it is only evidence.
  const isShown = ({ about }) => ["errors", trip?.about].includes(about);
  const charts = history.filter(isShown).map((series) => {
    const title = `${series.title}${subgroup ? `, in ${subgroup}` : ""}`;
    const chart = series.about === "errors" ? errorChart : runningProfitChart;
    const legend = quiet(legendOf(series, trip));
    return el("div", {}, heading(title), chart(title, series.days, trip), legend);
  });
  return el("div", { class: "pair" }, charts, beside);
}

function legendOf({ about, days }, stretch) {
  const sentences = [
    about === "errors"
      ? `Each dot is a day, and the line follows about the latest ${SMOOTHED_ROWS} outcomes.`
      : "The line is the sum since the first day shown.",
    days.some((day) => day.promised != null) && "The dashed line is the promise.",
    stretch && "The red days tripped the breaker.",
    days.some((day) => day.stopped) && "On the grey days it only would have acted.",
  ];
  return sentences.filter(Boolean).join(" ");
}

// Draws the axes and the shading. `draw` gets the functions that place a day's index and a value.
function dayChart(label, days, stretch, ticks, format, draw) {
  const width = (WIDTH - PLOT.left) / days.length;
  const x = (index) => PLOT.left + (index + 0.5) * width;
  const y = scale(Math.min(...ticks), Math.max(...ticks), PLOT.bottom, PLOT.top);
  const isInStretch = ({ day }) => stretch.first_day <= day && day <= stretch.last_day;
  const band = (name, isIn) =>
    runsOf(days.map(isIn)).map(([first, length]) =>
      shape("rect", {
        class: name,
        x: PLOT.left + first * width,
        width: length * width,
        y: PLOT.top,
        height: PLOT.bottom - PLOT.top,
      }),
    );
  return picture(
    138,
    label,
    band("stopped-days", (day) => day.stopped),
    stretch && band("tripping-days", isInStretch),
    ticks.map((tick) => [
      shape("line", { class: "grid", x1: PLOT.left, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      caption(PLOT.left - 6, y(tick) + 4, "end", format(tick)),
    ]),
    draw(x, y, width),
    caption(PLOT.left, 134, "start", days[0].day),
    days.length > 1 && caption(WIDTH, 134, "end", days.at(-1).day),
  );
}

// Gives the first index and the length of each run of flags that are set.
function runsOf(flags) {
  const runs = [];
  flags.forEach((flag, index) => {
    if (flag && flags[index - 1]) runs.at(-1)[1] += 1;
    else if (flag) runs.push([index, 1]);
  });
  return runs;
}

function smoothedError(days, last) {
  let [rows, errors] = [0, 0];
  for (let index = last; index >= 0 && rows < SMOOTHED_ROWS; index--) {
    rows += days[index].rows;
    errors += days[index].errors;
  }
  return errors / rows;
}

function errorChart(label, days, stretch) {
  const rates = days.map((day) => day.errors / day.rows);
  const highest = Math.max(0.01, ...rates, ...days.map((day) => 1.25 * (day.promised ?? 0)));
  const top = Math.min(Math.ceil(highest * 50) / 50, 1);
  const format = (share) => `${number(100 * share, 3)}%`;
  return dayChart(label, days, stretch, [0, top / 2, top], format, (x, y, width) => {
    const promise = days.flatMap(({ promised }, index) =>
      promised == null ? [] : [-0.5, 0.5].map((side) => [x(index) + side * width, y(promised)]),
    );
    const smoothed = days.map((_, index) => [x(index), y(smoothedError(days, index))]);
    const dots = days.map(({ day, errors, rows }, index) =>
      shape(
        "circle",
        { class: "day", cx: x(index), cy: y(rates[index]), r: 2 },
        tip(`${day}: ${count(errors)} of ${count(rows)}`),
      ),
    );
    return [
      dots,
      promise.length > 0 && shape("polyline", { class: "promise", points: promise.join(" ") }),
      shape("polyline", { class: "curve", points: smoothed.join(" ") }),
    ];
  });
}

function runningProfitChart(label, days, stretch) {
  let sum = 0;
  const sums = days.map((day) => (sum += day.profit));
  const ticks = [Math.min(0, ...sums), Math.max(0, ...sums)];
  const format = (profit) => number(profit, 3);
  return dayChart(label, days, stretch, ticks, format, (x, y) => {
    const corners = [[PLOT.left, y(0)], ...sums.map((profit, index) => [x(index), y(profit)])];
    return shape("polyline", { class: "curve", points: corners.join(" ") });
  });
}
