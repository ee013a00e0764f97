// Explanations of a rank. A signal's effect is its contribution minus its mean over the list.

import { createHtml, createSvg, createTable, formatName, sum } from "./dom.js";
import glossary from "./glossary.json" with { type: "json" };

const MAX_SIGNAL_ROWS = 6;
const MIN_REASON_FRACTION = 0.2; // of a track's largest effect
const { rules: RULES, filters: FILTERS, ...SIGNALS_BY_GROUP } = glossary;
export const SIGNAL_GROUPS = Object.keys(SIGNALS_BY_GROUP);

export const describeFilter = (rule) => FILTERS[rule] ?? formatName(rule);

function describeSignal(signal, isOpposite) {
  const name = signal === "similarity" && isOpposite ? "dissimilarity" : signal;
  const group = SIGNAL_GROUPS.find((candidate) => name in SIGNALS_BY_GROUP[candidate]) ?? "history";
  const [label, description] = SIGNALS_BY_GROUP[group][name] ?? [formatName(name), ""];
  return { signal, group, label, description };
}

/** Add to each item its `rank`, the `rules` that moved it, and its signals' `effects`, largest first. */
export function computeEffects(items, isOpposite) {
  const means = new Map();
  for (const item of items) {
    for (const [signal, contribution] of Object.entries(item.explanation.contributions)) {
      if (!(signal in RULES)) means.set(signal, (means.get(signal) ?? 0) + contribution / items.length);
    }
  }
  const signals = [...means].map(([signal, mean]) => ({ ...describeSignal(signal, isOpposite), mean }));
  return items.map((item, index) => {
    const { contributions } = item.explanation;
    return {
      ...item,
      rank: index + 1,
      rules: Object.entries(RULES).filter(([name]) => contributions[name]).map(([, [label, description]]) => ({ label, description })),
      // A getter, since a list has up to 5,000 tracks and few are displayed.
      get effects() {
        return signals
          .map((entry) => ({ ...entry, size: (contributions[entry.signal] ?? 0) - entry.mean }))
          .filter(({ size }) => Math.abs(size) > 1e-9)
          .sort((a, b) => Math.abs(b.size) - Math.abs(a.size));
      },
    };
  });
}

/** Sum an item's effects within each signal group. */
export const sumEffectsByGroup = ({ effects }) =>
  SIGNAL_GROUPS.map((group) => ({ group, size: sum(effects.filter((effect) => effect.group === group).map((effect) => effect.size)) }));

/** Name a rule, or else the largest effect in the direction of the rank change, or say that other tracks moved. */
export function formatMainReason({ effects, rules, rank, original_rank: originalRank }) {
  if (rules.length) return `rule: ${rules[0].label}`;
  const direction = Math.sign(originalRank - rank);
  const explainsMove = ({ group, size }) => group !== "upstream" && direction * size > MIN_REASON_FRACTION * Math.abs(effects[0].size);
  const effect = direction ? effects.find(explainsMove) : effects[0];
  if (effect) return `${effect.size > 0 ? "+" : "−"} ${effect.label}`;
  return ["others rose", "", "others fell"][direction + 1];
}

/** Return a function that stacks effects on both sides of zero, on a scale that spans `stacks`. */
export function createBarRenderer(stacks) {
  const getExtent = (sign) => Math.max(1e-9, ...stacks.map((stack) => sum(stack.map(({ size }) => Math.max(0, sign * size)))));
  const [negativeExtent, positiveExtent] = [getExtent(-1), getExtent(1)];
  const x = (value) => (100 * (value + negativeExtent)) / (negativeExtent + positiveExtent);
  return (stack) => {
    let [negativeTotal, positiveTotal] = [0, 0];
    const bars = stack.map(({ group, size }) => {
      const start = size < 0 ? (negativeTotal += size) : (positiveTotal += size) - size;
      return createSvg("rect", { class: group, x: x(start), width: x(Math.abs(size)) - x(0), height: 1 });
    });
    const zeroLine = createSvg("line", { x1: x(0), x2: x(0), y1: -0.3, y2: 1.3 });
    return createSvg("svg", { class: "bars", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true }, [...bars, zeroLine]);
  };
}

const formatSigned = (number) => `${number < 0 ? "−" : "+"}${Math.abs(number).toFixed(3)}`;

/** Create the elements of the explanation panel for `item`. */
export function createExplanation(item) {
  const { rank, original_rank: originalRank, effects, score } = item;
  const strongest = effects.slice(0, MAX_SIGNAL_ROWS);
  const remaining = effects.slice(MAX_SIGNAL_ROWS);
  const createBars = createBarRenderer(strongest.map((effect) => [effect]));
  const createName = ({ signal, label, description }) => [createHtml("span", { title: signal }, label), createHtml("small", {}, description)];
  const rows = strongest.map((effect) => [createName(effect), [createBars([effect])], formatSigned(effect.size)]);
  if (remaining.length) rows.push([`${remaining.length} more`, "", formatSigned(sum(remaining.map(({ size }) => size)))]);
  const rankChange = rank === originalRank ? `Stays at ${rank}` : `${rank < originalRank ? "Up" : "Down"} from ${originalRank} to ${rank}`;
  const closest = item.explanation.closest_features;
  return [
    createHtml("p", {}, `${rankChange}, with a score of ${score.toFixed(3)}.`),
    ...item.rules.map(({ label, description }) => createHtml("p", { class: "notice" }, `Rule: ${label}. ${description}`)),
    createHtml("p", {}, "A push is a signal’s part of the score, minus its mean over the list."),
    createTable(["Signal", "", "Push"], rows),
    closest.length > 0 && createHtml("p", {}, `Nearest the centroid in ${closest.join(", ")}.`),
  ];
}
