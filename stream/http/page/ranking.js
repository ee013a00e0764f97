// The re-ranked list, with each track's upstream rank and signal effects.

import { createHtml, createSvg, formatCount, formatInteger, getElement, setChildren, setText } from "./dom.js";
import { SIGNAL_GROUPS, computeEffects, createBarRenderer, createExplanation, describeFilter, formatMainReason, sumEffectsByGroup } from "./explanation.js";
import { createTrackName } from "./tracks.js";
import { saveView, view } from "./view.js";

export const TOP_K = 10;
const PAGE_SIZE = 40; // rows that "Show more" adds
const STYLE_COLORS = [5, 3, 2, 1, 6, 4, 0, 7];
const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");

let items = [];
let styles = new Map();
let distinctStyles = [];
let catalog = null; // the labels by track ID, or null if they could not be read
let visibleCount = TOP_K;

getElement("more").addEventListener("click", () => {
  visibleCount = visibleCount < items.length ? visibleCount + PAGE_SIZE : TOP_K;
  renderLists();
});
getElement("close-explanation").addEventListener("click", () => selectTrack(null));

/** Set the style of each of the demo's tracks. Each distinct style gets a color. */
export function setTrackStyles(stylesByTrack) {
  styles = new Map(Object.entries(stylesByTrack));
  distinctStyles = [...new Set(styles.values())].sort();
}

/** Show the response of `preview`, or nothing for null. */
export function renderRanking(preview, { isOpposite } = {}) {
  items = computeEffects(preview?.answer.items ?? [], isOpposite);
  catalog = preview?.tracks ? new Map(Object.entries(preview.tracks)) : null;
  getElement("result").hidden = !items.length;
  if (items.length) renderLists();
  renderDropped(preview?.answer.dropped ?? []);
}

function renderDropped(dropped) {
  getElement("dropped").hidden = !dropped.length;
  setText("dropped-summary", `${formatCount(dropped.length, "track")} dropped by rules`);
  const createEntry = (item) => createHtml("li", {}, [createHtml("span", {}, item.original_rank), createName(item)]);
  const groups = [...Map.groupBy(dropped, (item) => item.rule)];
  setChildren("dropped-items", groups.flatMap(([rule, members]) => [createHtml("p", {}, describeFilter(rule)), createHtml("ol", {}, members.map(createEntry))]));
}

function selectTrack(trackId) {
  saveView({ track: trackId });
  renderLists();
}

function renderLists() {
  const rows = items.slice(0, visibleCount);
  const chosen = items.find((item) => item.track_id === view.get("track"));
  const selected = chosen ?? rows[0];
  getElement("result").classList.toggle("has-selection", Boolean(chosen));
  const createBars = createBarRenderer(rows.map(sumEffectsByGroup));
  const upstream = items.toSorted((a, b) => a.original_rank - b.original_rank).slice(0, visibleCount);
  replaceRows("upstream-items", upstream.map((item) => createRow(item, selected, [createHtml("b", {}, item.original_rank), createName(item)])));
  replaceRows("items", rows.map((item) => createRow(item, selected, createCells(item, createBars))));
  setChildren("connectors", createConnectors(upstream, rows, selected));
  setChildren("explanation-content", [createHtml("h3", {}, [createName(selected)]), catalog?.get(selected.track_id)?.title && createHtml("p", {}, `ID ${selected.track_id}`), ...createExplanation(selected)]);
  const usedGroups = SIGNAL_GROUPS.filter((group) => rows.some(({ effects }) => effects.some((effect) => effect.group === group)));
  setChildren("list-legend", usedGroups.map((group) => createHtml("li", { class: group }, group)));
  const hiddenCount = items.length - visibleCount;
  setText("more", hiddenCount > 0 ? `Show ${formatInteger(Math.min(hiddenCount, PAGE_SIZE))} more` : items.length > TOP_K ? `Show the top ${TOP_K}` : "");
}

function createCells(item, createBars) {
  const rankGain = item.original_rank - item.rank;
  const rankChange = rankGain ? `${rankGain > 0 ? "▲" : "▼"} ${Math.abs(rankGain)}` : "–";
  const color = rankGain > 0 ? "positive" : rankGain < 0 ? "negative" : "";
  return [
    createHtml("b", {}, item.rank),
    createHtml("span", { class: `rank-change ${color}`, role: "img", "aria-label": `was ${item.original_rank}` }, rankChange),
    createName(item),
    createBars(sumEffectsByGroup(item)),
    createHtml("span", { class: `reason ${item.rules.length ? "rule" : ""}` }, formatMainReason(item)),
  ];
}

function createRow(item, selected, content) {
  const button = createHtml("button", { class: "row", "aria-pressed": item === selected }, content);
  button.addEventListener("click", () => {
    const list = button.closest("ol");
    selectTrack(item.track_id);
    list.querySelector("[aria-pressed=true]").scrollIntoView({ block: "nearest" });
  });
  return createHtml("li", { "data-track": item.track_id }, [button]);
}

/** Replace and animate the rows of list `id`. Focus follows its track, or else keeps its index. */
function replaceRows(id, rows) {
  const list = getElement(id);
  const previousIndices = new Map([...list.children].map((element, index) => [element.dataset.track, index]));
  const focusedId = document.activeElement.closest(`#${id} li`)?.dataset.track;
  setChildren(id, rows);
  if (!rows[0].isConnected) return;
  if (focusedId !== undefined) {
    const focusTarget = rows.find((element) => element.dataset.track === focusedId) ?? rows[previousIndices.get(focusedId)] ?? rows[0];
    focusTarget.firstChild.focus({ preventScroll: true });
  }
  if (reducedMotion.matches) return;
  rows.forEach((element, index) => {
    const from = previousIndices.get(element.dataset.track);
    const start = from === undefined ? { opacity: 0 } : { translate: `0 ${100 * (from - index)}%` };
    if (from !== index) element.animate([{ ...start, offset: 0 }], { duration: 250, easing: "ease-out" });
  });
}

/** Connect each visible track's two ranks. A line to a hidden row ends below the last one. */
function createConnectors(upstream, rows, selected) {
  const y = (list, item) => (100 * (list.includes(item) ? list.indexOf(item) + 0.5 : rows.length + 1.5)) / rows.length;
  return [...new Set([...upstream, ...rows])].map((item) => {
    const [from, to] = [y(upstream, item), y(rows, item)];
    const className = item === selected ? "selected" : rows.includes(item) ? "" : "offscreen";
    return applyStyleColor(item, createSvg("path", { class: className, d: `M0 ${from}C55 ${from} 45 ${to} 100 ${to}` }));
  });
}

function createName(item) {
  const style = styles.get(item.track_id);
  return createTrackName({ track_id: item.track_id, ...catalog?.get(item.track_id) }, [
    style && applyStyleColor(item, createHtml("span", { class: "label" }, style)),
    catalog && !catalog.has(item.track_id) && createHtml("span", { class: "label negative", title: "The catalogue lacks this ID" }, "unknown ID"),
  ]);
}

function applyStyleColor({ track_id: id }, element) {
  const color = styles.has(id) ? STYLE_COLORS[distinctStyles.indexOf(styles.get(id)) % STYLE_COLORS.length] : 7;
  element.style.setProperty("--accent", `var(--series-${color})`);
  return element;
}
