// The pictures, as SVG.

const WIDTH = 480;
const DECISIONS = ["trade", "reduce", "human-review", "abstain"];

const shape = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const picture = (height, label, ...children) =>
  shape("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label }, children);

const caption = (x, y, anchor, text) => shape("text", { x, y, "text-anchor": anchor }, text);
const tip = (text) => shape("title", {}, text);

const scale = (low, high, from, to) => (value) =>
  from + ((value - low) / (high - low || 1)) * (to - from);

// Each line has a name, a point, and perhaps the ends of a bar through it.
function dotChart(label, lines, low, high, format) {
  const x = scale(low, high, 84, WIDTH - 28);
  const step = lines.length > 12 ? 13 : 22;
  const bottom = lines.length * step + 6;
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => low + share * (high - low));
  return picture(
    bottom + 18,
    label,
    ticks.map((tick) => [
      shape("line", { class: "grid", x1: x(tick), x2: x(tick), y1: 0, y2: bottom }),
      caption(x(tick), bottom + 13, "middle", format(tick)),
    ]),
    lines.map(({ name, point, ends = [point, point], whole }, index) => {
      const y = (index + 0.5) * step + 2;
      return [
        caption(0, y + 4, "start", name),
        shape(
          "g",
          { class: whole ? "whole" : "mark" },
          tip(`${name}: ${format(point)}`),
          shape("line", { x1: x(ends[0]), x2: x(ends[1]), y1: y, y2: y }),
          shape("circle", { cx: x(point), cy: y, r: 3.5 }),
        ),
      ];
    }),
  );
}

// `draw` gets a period, its left edge and width, and the function from a value to a height.
function timeChart(label, periods, top, format, draw) {
  const left = 64;
  const width = (WIDTH - left) / periods.length;
  const y = scale(0, top, 118, 8);
  return picture(
    138,
    label,
    [0, top / 2, top].map((tick) => [
      shape("line", { class: "grid", x1: left, x2: WIDTH, y1: y(tick), y2: y(tick) }),
      caption(left - 6, y(tick) + 4, "end", format(tick)),
    ]),
    periods.map((period, index) => draw(period, left + index * width, width, y, index)),
    caption(left, 134, "start", moment(periods[0].start)),
    caption(WIDTH, 134, "end", "now"),
  );
}

function decisionChart(model) {
  const { periods } = model;
  const total = ({ decisions }) => DECISIONS.reduce((sum, name) => sum + decisions[name], 0);
  const top = 2 * Math.ceil(Math.max(1, ...periods.map(total)) / 2);
  return timeChart("Decisions over time", periods, top, count, (period, x, width, y) => {
    let below = 0;
    return DECISIONS.filter((name) => period.decisions[name]).map((name) => {
      const rows = period.decisions[name];
      below += rows;
      const box = { class: name, x, width: width * 0.85, y: y(below), height: y(0) - y(rows) };
      return shape(
        "rect",
        box,
        tip(`${moment(period.start)}: ${count(rows)} ${word(model, name)}`),
      );
    });
  });
}

function disagreementChart(periods) {
  const top = Math.max(...periods.map((period) => period.disagreement ?? 0)) || 1;
  const format = (value) => number(value, 2);
  return timeChart(
    "Mean disagreement over time",
    periods,
    top,
    format,
    (period, x, width, y, index) => {
      if (period.disagreement == null) return null;
      const [cx, cy] = [x + width / 2, y(period.disagreement)];
      const before = periods[index - 1]?.disagreement;
      return [
        before != null &&
          shape("line", { class: "curve", x1: cx - width, y1: y(before), x2: cx, y2: cy }),
        shape("circle", { class: "mark", cx, cy, r: 1.5 }, tip(number(period.disagreement))),
      ];
    },
  );
}
