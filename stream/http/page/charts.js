// Centroid charts: one bar per feature, or a line for an embedding.

import { createSvg, formatName } from "./dom.js";

const MAX_BARS = 16;
const MAX_LABEL_LENGTH = 17;
const [WIDTH, LABEL_WIDTH, ROW_HEIGHT] = [260, 104, 17];

/** Return a function that draws an optional centroid and reference, on scales that span `centroids`. */
export function createChartRenderer(centroids) {
  const features = Object.keys(centroids[0]);
  const values = features.map((feature) => centroids.map((centroid) => centroid[feature]));
  const drawMarks = features.length <= MAX_BARS ? createBarChart(features, values) : createLineChart(features, values);
  return (centroid, reference, label) => {
    const [height, marks] = drawMarks(centroid, reference);
    return createSvg("svg", { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": label }, marks);
  };
}

/** Return a function that maps the range of `numbers` onto `from`–`to`. */
function createLinearScale(numbers, from, to) {
  const low = numbers.reduce((a, b) => Math.min(a, b));
  const high = numbers.reduce((a, b) => Math.max(a, b));
  return (number) => from + ((to - from) * (number - low)) / (high - low || 1);
}

function createBarChart(features, values) {
  // The domain is 0 to 1, extended for an unscaled feature.
  const scales = values.map((numbers) => createLinearScale([0, 1, ...numbers], LABEL_WIDTH, WIDTH));
  return (centroid, reference) => {
    const rows = features.map((feature, i) => {
      const x = scales[i];
      const createBar = (className, a, b) => createSvg("rect", { class: className, x: Math.min(a, b), width: Math.abs(b - a), y: 4, height: 9, rx: 2 });
      const name = feature.length > MAX_LABEL_LENGTH ? `${feature.slice(0, MAX_LABEL_LENGTH - 1)}…` : feature;
      return createSvg("g", { transform: `translate(0 ${i * ROW_HEIGHT})` }, [
        createSvg("text", { y: 12 }, formatName(name)),
        createBar("bar-background", LABEL_WIDTH, WIDTH),
        centroid && createBar("centroid", x(0), x(centroid[feature])),
        reference && createSvg("path", { class: "reference", d: `M${x(reference[feature])} 1.5v14` }),
      ]);
    });
    return [features.length * ROW_HEIGHT, rows];
  };
}

function createLineChart(features, values) {
  const x = createLinearScale([0, features.length - 1], 0, WIDTH);
  const y = createLinearScale(values.flat(), 105, 5);
  const createPolyline = (className, centroid) =>
    centroid && createSvg("polyline", { class: className, points: features.map((feature, i) => [x(i), y(centroid[feature])]).join(" ") });
  return (centroid, reference) => [
    124,
    [
      createPolyline("reference", reference),
      createPolyline("centroid", centroid),
      createSvg("text", { y: 120 }, features[0]),
      createSvg("text", { x: WIDTH, y: 120, "text-anchor": "end" }, features.at(-1)),
    ],
  ];
}
