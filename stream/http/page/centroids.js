// A user's centroids and the global ones, with one card per condition of a context.

import { renderActivity } from "./activity.js";
import { createChartRenderer } from "./charts.js";
import { createHtml, createTable, formatCount, formatInteger, formatName, getElement, setChildren, setText } from "./dom.js";
import { saveView, view } from "./view.js";

const TIMES_OF_DAY = ["night", "morning", "afternoon", "evening"];
const MAX_CARDS = 12;

let state = { userId: "", profile: null, globalProfile: { conditions: {} }, notice: "" };
let activeContext = {}; // each dimension's value for the displayed list

getElement("context").addEventListener("change", ({ target }) => {
  saveView({ cards: target.value });
  renderCards();
});
getElement("centroids").addEventListener("toggle", renderCards);

export function renderProfile(newState) {
  state = newState;
  renderCards();
}

export function highlightContext(dimensions) {
  activeContext = dimensions;
  renderCards();
}

function renderCards() {
  const { userId, profile, globalProfile } = state;
  const context = selectContext(Object.keys({ ...globalProfile.conditions, ...profile?.conditions }));
  const allConditions = listConditions(context);
  const conditions = allConditions.slice(0, MAX_CARDS);

  const titleSuffix = context ? `, by ${formatName(context).replaceAll("+", " and ")}` : "";
  setText("profile-title", profile ? `The sound of ${userId}${titleSuffix}` : `Everybody’s sound${titleSuffix}`);
  const lead = profile
    ? `${formatCount(profile.events, "event")}, skips and feedback included.${formatLastSeen(profile.last_seen_ms)}`
    : "Look up a listener to set their sound against it.";
  const count = allConditions.length;
  const note = count > MAX_CARDS ? ` These are the ${MAX_CARDS} most played of ${formatInteger(count)} conditions.` : "";
  setText("profile-text", count ? `${lead} Each card shows the mean features of the plays in it.${note}` : profile ? lead : "");
  setText("profile-notice", state.notice);
  renderActivity(profile, activeContext.time_of_day);

  getElement("profile-footer").hidden = !conditions.length;
  if (!conditions.length) return setChildren("conditions", []);
  const centroids = conditions.flatMap(({ personal, global }) => [personal?.centroid, global?.centroid]);
  const createChart = createChartRenderer(centroids.filter(Boolean));
  const activeCondition = context.split("+").map((dimension) => activeContext[dimension]).join("+");
  setChildren("conditions", conditions.map((condition) => createCard(condition, createChart, condition.name === activeCondition)));
  const legend = [createHtml("li", { class: "centroid" }, "this listener"), createHtml("li", { class: "reference" }, "everybody")];
  setChildren("profile-legend", profile ? legend : []);
  setChildren("centroid-table", getElement("centroids").open ? [createCentroidTable(conditions)] : []);
}

const formatLastSeen = (timeMs) => (timeMs === null ? "" : ` Last seen ${new Date(timeMs).toISOString().slice(0, 16).replace("T", " ")} UTC.`);

function selectContext(contexts) {
  const select = getElement("context");
  const selected = [view.get("cards"), "time_of_day"].find((name) => contexts.includes(name)) ?? contexts[0];
  setChildren("context", contexts.sort().map((name) => createHtml("option", { value: name }, formatName(name))));
  select.value = selected;
  getElement("context-choice").hidden = contexts.length < 2;
  return selected;
}

/** List the conditions of `context`: times of day chronologically, others by play count. */
function listConditions(context) {
  // Maps, because a condition may be named `constructor`.
  const [personal, global] = [state.profile, state.globalProfile].map((entry) => new Map(Object.entries(entry?.conditions[context] ?? {})));
  const getTimeIndex = (name) => (context === "time_of_day" && TIMES_OF_DAY.includes(name) ? TIMES_OF_DAY.indexOf(name) : TIMES_OF_DAY.length);
  const comparePlays = (a, b) => (b?.plays ?? 0) - (a?.plays ?? 0);
  return [...new Set([...global.keys(), ...personal.keys()])]
    .map((name) => ({ name, personal: personal.get(name), global: global.get(name), colorClass: TIMES_OF_DAY[getTimeIndex(name)] ?? "" }))
    .sort((a, b) => getTimeIndex(a.name) - getTimeIndex(b.name) || comparePlays(a.personal, b.personal) || comparePlays(a.global, b.global));
}

function createCard({ name, personal, global, colorClass }, createChart, isCurrent) {
  const [primary, reference] = state.profile ? [personal, global] : [global];
  return createHtml("figure", { class: `${colorClass} ${isCurrent ? "current" : ""}` }, [
    createHtml("figcaption", {}, [createHtml("b", {}, name), createHtml("small", {}, formatCount(primary?.plays ?? 0, "play"))]),
    createChart(primary?.centroid, reference?.centroid, `The centroid for ${name}. All figures are in the table below.`),
    personal && global && createHtml("p", {}, describeDifference(personal.centroid, global.centroid)),
  ]);
}

/** Name the two features in which the `personal` centroid differs most from the `global` one. */
function describeDifference(personal, global) {
  const differences = Object.keys(personal).map((feature) => [feature, personal[feature] - global[feature]]);
  const largest = differences.filter(([, difference]) => Math.abs(difference) >= 0.005).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const phrases = largest.slice(0, 2).map(([feature, difference]) => `${difference > 0 ? "more" : "less"} ${feature}`);
  return phrases.join(", ") || "like everybody";
}

function createCentroidTable(conditions) {
  const createCells = (formatValue) =>
    conditions.map(({ personal, global }) => {
      const [personalText, globalText] = [personal, global].map((entry) => (entry ? formatValue(entry) : "–"));
      return state.profile ? [createHtml("span", {}, personalText), createHtml("small", { title: "everybody" }, `(${globalText})`)] : globalText;
    });
  const features = Object.keys((conditions[0].personal ?? conditions[0].global).centroid);
  return createTable(
    [state.profile ? "Listener (everybody)" : "Everybody", ...conditions.map(({ name }) => name)],
    [
      ["plays", ...createCells(({ plays }) => formatInteger(plays))],
      ...features.map((feature) => [feature, ...createCells(({ centroid }) => centroid[feature].toFixed(2))]),
    ],
  );
}
