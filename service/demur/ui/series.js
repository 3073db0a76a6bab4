// A case's sequence: a small chart for each channel, over the same steps.

const SERIES = { width: 240, left: 44, top: 8, bottom: 62, strip: 70, height: 90 };
const MOST_CHARTS = 64;
const MOST_DOTS = 200; // in one chart, past which its line shows the values well enough
const MOST_TABLE_CELLS = 20_000;

// Lists the unbroken runs of steps that pass a test, each as its first and its last.
function stretchesOf(values, passes) {
  const runs = [];
  values.forEach((value, step) => {
    if (!passes(value)) return;
    if (runs.at(-1)?.[1] === step - 1) runs.at(-1)[1] = step;
    else runs.push([step, step]);
  });
  return runs;
}

function channelSummary({ name, values, marked }, measured, low, high) {
  const range = low === high ? shownValue(low) : `from ${shownValue(low)} to ${shownValue(high)}`;
  const steps = `measured in ${count(measured.length)} of ${count(values.length)} steps`;
  const marks = marked.map((step) => ` ${shownValue(values[step])} at step ${step} stands out.`);
  return `${name}: ${range}, ${steps}.${marks.join("")}`;
}

// No line crosses a gap, since that would draw values that nobody measured.
function channelChart(channel, measured) {
  const { values, marked } = channel;
  const { width, left, top, bottom, strip, height } = SERIES;
  const low = measured.reduce((least, step) => Math.min(least, values[step]), Infinity);
  const high = measured.reduce((most, step) => Math.max(most, values[step]), -Infinity);
  const x = scale(-0.5, values.length - 0.5, left, width - 2);
  const y = low === high ? () => (top + bottom) / 2 : scale(low, high, bottom, top);
  const digits = low === high ? 4 : Math.max(3, tickDigits(low, high));
  const runs = stretchesOf(values, (value) => value != null);
  const point = (step) => `${values[step - 1] == null ? "M" : "L"}${x(step)} ${y(values[step])}`;
  const alone = runs.filter(([first, last]) => first === last).map(([step]) => step);
  const dot = (step, kind, r) =>
    shape(
      "circle",
      { class: kind, cx: x(step), cy: y(values[step]), r },
      tip(`Step ${step}: ${shownValue(values[step])}`),
    );
  const gap = ([first, last]) =>
    shape("rect", {
      class: "gap",
      x: x(first - 0.5),
      width: x(last + 0.5) - x(first - 0.5),
      y: strip,
      height: 4,
    });
  return shape(
    "svg",
    {
      viewBox: `0 0 ${width} ${height}`,
      role: "img",
      "aria-label": channelSummary(channel, measured, low, high),
    },
    [...new Set([low, high])].map((tick) => [
      shape("line", { class: "grid", x1: left, x2: width, y1: y(tick), y2: y(tick) }),
      caption(left - 4, y(tick) + 3, "end", number(tick, digits)),
    ]),
    stretchesOf(values, (value) => value == null).map(gap),
    shape("path", { class: "curve", d: measured.map(point).join("") }),
    (measured.length > MOST_DOTS ? alone : measured).map((step) => dot(step, "measured", 1.8)),
    marked.map((step) => dot(step, "strange", 5)),
    caption(left, height - 3, "start", "step 0"),
    values.length > 1 && caption(width, height - 3, "end", count(values.length - 1)),
  );
}

function channelFigure(channel) {
  const { name, values, marked, stands_out: standsOut } = channel;
  const measured = [...values.keys()].filter((step) => values[step] != null);
  const marks = marked.map((step) => `${shownValue(values[step])} at step ${step}`);
  const note = standsOut && el("span", { class: "bad" }, ` ${marks.join(", ") || "stands out"}`);
  return el(
    "figure",
    {},
    el("figcaption", {}, name, note),
    measured.length ? channelChart(channel, measured) : quiet("Not measured."),
  );
}

function stepsTable(channels, steps) {
  const listed = Math.min(steps, Math.ceil(MOST_TABLE_CELLS / channels.length));
  const cell = ({ values, marked }, step) =>
    marked.includes(step)
      ? el("span", { class: "bad unbroken" }, `${shownValue(values[step])} (stands out)`)
      : unbroken(values[step] == null ? "" : shownValue(values[step]));
  const line = (_, index) => {
    const step = steps - listed + index;
    return [String(step), ...channels.map((channel) => cell(channel, step))];
  };
  const header = ["Step", ...channels.map(({ name }) => name)];
  return el(
    "details",
    {},
    el("summary", {}, "The values, as a table"),
    table("The values of each step", header, Array.from({ length: listed }, line)),
    listed < steps && quiet(`These are the last ${count(listed)} steps.`),
  );
}

// A channel that stands out comes first, and those that were never measured last.
function sentSeries({ channels }) {
  const steps = channels[0].values.length;
  const isMeasured = ({ values }) => values.some((value) => value != null);
  const drawn = channels
    .filter((channel) => isMeasured(channel) || channel.stands_out)
    .sort((one, other) => other.stands_out - one.stands_out);
  const unmeasured = channels.filter((channel) => !drawn.includes(channel));
  return [
    heading(`The sequence, of ${count(steps)} ${steps === 1 ? "step" : "steps"}`),
    el("div", { class: "series" }, drawn.slice(0, MOST_CHARTS).map(channelFigure)),
    drawn.length > MOST_CHARTS && quiet(`These are ${MOST_CHARTS} of ${drawn.length} channels.`),
    unmeasured.length > 0 &&
      quiet(`Not measured: ${unmeasured.map(({ name }) => name).join(", ")}.`),
    drawn.some(({ values }) => values.includes(null)) &&
      quiet("A grey bar under a chart marks the steps in which that channel has a gap."),
    stepsTable(channels, steps),
  ];
}
