// The ranking controls. Each overrides a field of the list's message only once it has been changed.

import { createHtml, formatName, getElement, setChildren, setText } from "./dom.js";
import { saveView, updateView, view } from "./view.js";

const DEFAULT_HOUR = "8";
const [hourInput, lambdaInput, oppositeInput, surfaceSelect] = ["hour", "lambda", "opposite", "surface"].map(getElement);
const usesLambda = (scorer) => ["personal", "global"].includes(scorer);

let defaults; // the worker's ranking settings
let dimensionInputs = new Map();
let activeScorer = null; // the scorer of the displayed list

export function setUpControls(ranking, onChange) {
  defaults = ranking;
  const dimensions = ranking.dimensions.filter((name) => name !== "time_of_day");
  dimensionInputs = new Map(dimensions.map((name) => [name, createHtml("input", { name: `context.${name}`, list: `values-${name}`, placeholder: "not given" })]));
  for (const [name, input] of dimensionInputs) {
    const values = createHtml("datalist", { id: `values-${name}` });
    getElement("controls").append(createHtml("label", {}, [createHtml("span", {}, formatName(name)), input]), values);
  }
  surfaceSelect.append(...ranking.surfaces.map((name) => createHtml("option", { value: name }, name)));
  getElement("controls").addEventListener("input", ({ target }) => {
    updateView({ [target.name]: target === oppositeInput ? target.checked : target.value });
    if (target.name === "scorer") {
      activeScorer = target.value;
      if (!usesLambda(activeScorer)) updateView({ lambda: null, opposite: null });
    }
    // As in a message, setting either of these selects a centroid scorer.
    if ([lambdaInput, oppositeInput].includes(target)) updateView({ scorer: usesLambda(activeScorer) ? activeScorer : "personal" });
    // Browsers limit the rate of URL updates, so a slider saves when it is released.
    if (target.type !== "range") saveView();
    onChange();
  });
  getElement("controls").addEventListener("change", () => saveView());
}

export function suggestContextValues(globalProfile) {
  for (const name of dimensionInputs.keys()) {
    const values = Object.keys(globalProfile.conditions[name] ?? {}).sort();
    setChildren(`values-${name}`, values.map((value) => createHtml("option", { value })));
  }
}

/** Drop every override, so that a newly pasted message is sent as it is. */
export function resetControls() {
  for (const { name } of getElement("controls").querySelectorAll("[name]")) view.delete(name);
}

/** Return the `hour` and the `message` to preview, for a list from `parseList`. */
export function buildRequest({ message: original, isWholeMessage }, userId) {
  const message = { request_id: "dashboard", ...original };
  // An invalid `user_id` or `limit` is left for the worker to report.
  if (!isWholeMessage || typeof message.user_id === "string") message.user_id = userId;
  if (Number.isInteger(message.limit) && message.limit >= 0) message.limit = null;
  if (view.get("scorer") === "") message.lambda = message.opposite = null;
  for (const field of ["scorer", "lambda", "opposite", "surface"]) {
    if (view.has(field)) message[field] = view.get(field) || null;
  }
  for (const [dimension, { name }] of dimensionInputs) {
    if (view.has(name)) message.context = { ...message.context, [dimension]: view.get(name) };
  }
  return { hour: view.get("hour") ?? (isWholeMessage ? null : DEFAULT_HOUR), message };
}

export const isOpposite = ({ opposite }) => ["true", "1", "yes", "on", "t", "y"].includes(String(opposite).toLowerCase());

/** Show the values of a request from `buildRequest` and, once it has arrived, of its `preview`. */
export function renderControls({ hour, message }, preview) {
  const scorer = message.scorer ?? ((message.lambda ?? message.opposite ?? null) === null ? "" : "personal");
  for (const radio of getElement("scorers").querySelectorAll("input")) radio.checked = radio.value === scorer;
  activeScorer = scorer || preview?.answer.scorer || activeScorer;
  hourInput.value = hour ?? preview?.local_time.slice(-5, -3) ?? hourInput.value;
  lambdaInput.value = message.lambda ?? defaults.similarity_weight;
  oppositeInput.checked = isOpposite(message);
  surfaceSelect.value = message.surface ?? "";
  for (const [name, input] of dimensionInputs) input.value = message.context?.[name] ?? "";

  const time = `${hourInput.value.padStart(2, "0")}:00`;
  setText("hour-value", time);
  hourInput.setAttribute("aria-valuetext", time);
  setText("lambda-value", lambdaInput.valueAsNumber.toFixed(2));
  getElement("lambda-controls").classList.toggle("inactive", !usesLambda(activeScorer));
}
