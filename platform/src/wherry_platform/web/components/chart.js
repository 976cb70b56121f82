import { element, redraw, shape } from "../dom.js";
import { number } from "../format.js";

const HEIGHT = 220;
const MARGIN = { left: 48, right: 16, top: 10, bottom: 24 };
const COLOURS = 8;
const MOST_DOTS = 30;

export const swatch = (index) => element("span.swatch", { "data-series": index % COLOURS });

/** Round numbers that cover a range in about `count` steps of at least `finest`. */
function ticks(low, high, count, finest = 0) {
  const rough = Math.max((high - low || Math.abs(high) || 1) / count, finest);
  const step = [1, 2, 5, 10].map((size) => size * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.floor(low / step);
  const length = Math.max(Math.ceil(high / step) - first, 1) + 1;
  return Array.from({ length }, (_, index) => Number(((first + index) * step).toPrecision(12)));
}

function nearest(points, step) {
  return points.reduce((found, point) => (Math.abs(point[0] - step) < Math.abs(found[0] - step) ? point : found));
}

/** Lines over steps. `update` takes a list of `{name, colour, points}`; the legend reads off the step under the pointer. */
export function chart(title, format) {
  const plot = shape("svg.plot", { height: HEIGHT, role: "img", "aria-label": title });
  const legend = element("ul.legend");
  const view = element("figure.chart", element("figcaption", title), plot, legend);
  let series = [];
  let pointer = null;

  function draw() {
    const width = view.clientWidth;
    if (!width || !series.length) return;
    const points = series.flatMap((own) => own.points);
    const values = points.map(([, value]) => value);
    const levels = ticks(Math.min(...values), Math.max(...values), 4);
    const last = Math.max(1, ...points.map(([step]) => step));
    const [left, right, top, bottom] = [MARGIN.left, width - MARGIN.right, MARGIN.top, HEIGHT - MARGIN.bottom];
    const x = (step) => left + ((right - left) * step) / last;
    const y = (value) => bottom - ((bottom - top) * (value - levels[0])) / (levels.at(-1) - levels[0]);
    const pointed = pointer === null ? last : ((pointer - left) / (right - left)) * last;
    const dot = ([step, value], r) => shape("circle", { cx: x(step), cy: y(value), r });

    const grid = levels.map((level) => [
      shape("path.grid", { d: `M${left} ${y(level)}H${right}` }),
      shape("text", { x: left - 8, y: y(level) + 4, "text-anchor": "end" }, format(level).replace(".0%", "%")),
    ]);
    const steps = ticks(0, last, width / 90, 1)
      .filter((step) => step <= last)
      .map((step) => shape("text", { x: x(step), y: HEIGHT - 6, "text-anchor": "middle" }, number(step)));
    const lines = series.map((own) =>
      shape(
        "g",
        { "data-series": own.colour % COLOURS },
        shape("polyline", { points: own.points.map(([step, value]) => `${x(step)},${y(value)}`).join(" ") }),
        dot(nearest(own.points, pointed), 4),
        own.points.length <= MOST_DOTS && own.points.map((point) => dot(point, 2.5)),
      ),
    );
    const readings = series.map((own) => {
      const [step, value] = nearest(own.points, pointed);
      const reading = element("span.figure", element("strong", format(value)), ` at step ${number(step)}`);
      return element("li", swatch(own.colour), element("span", own.name), reading);
    });
    redraw(plot, grid, steps, lines);
    redraw(legend, readings);
  }

  function point(at) {
    pointer = at;
    draw();
  }

  plot.onpointermove = (event) => point(event.clientX - plot.getBoundingClientRect().left);
  plot.onpointerleave = () => point(null);
  new ResizeObserver(draw).observe(plot);
  return {
    view,
    update(next) {
      series = next;
      draw();
    },
  };
}
