// The worker's metrics and alerts.

import { createHtml, createSvg, formatCount, formatInteger, getElement, setChildren, setText, sum } from "./dom.js";

const MAX_SNAPSHOTS = 60;
const RATE_WINDOW = 3; // snapshots that a rate spans
let snapshots = [];
let connectionState = "Connecting";
let isPaused = false;

export function renderStatus(status) {
  // After a restart, or from another worker behind the same address, counters are not comparable.
  if (snapshots[0]?.started_ms !== status.started_ms) snapshots = [];
  snapshots = [...snapshots, status].slice(-MAX_SNAPSHOTS);

  const lags = snapshots.map((snapshot) => sumOverAgents(snapshot, "lag"));
  const agents = Object.entries(status.agents);
  const lagNote = agents.map(([name, agent]) => `${name} ${formatInteger(agent.lag)}`).join(" · ");
  const deadLetterCount = sumOverAgents(status, "dead_letters");
  setChildren("metrics", [
    createRateTile("events", "Events a second"),
    createRateTile("requests", "Lists a second"),
    createTile("lag", "Lag", formatInteger(lags.at(-1)), lagNote, lags),
    createCountTile("dead-letters", "Dead letters", deadLetterCount, deadLetterCount ? "run “daypart dead-letters”" : "messages rejected"),
    createCountTile("degraded", "Degraded", status.degraded, "lists without Redis"),
  ]);
  const startTime = new Date(status.started_ms).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const unknownTracksNote = status.unknown_tracks ? ` ${formatCount(status.unknown_tracks, "event")} had no features.` : "";
  setText("metrics-note", `These figures are this worker’s own, since ${startTime}.${unknownTracksNote}`);
  setText("experiment", formatExperiment(status.ranking));

  const isRecovering = status.redis_up && status.recovering_shards > 0;
  const alerts = [
    !status.redis_up && "Redis is down. Profiles can’t be read, and lists keep their upstream order.",
    isRecovering && `${status.recovering_shards} of ${status.shards} shards are being restored from Kafka. Until then, their listeners’ lists keep the upstream order.`,
    ...agents.map(([name, agent]) => agent.waiting && `The ${name} agent is waiting: ${agent.waiting}`),
    ...agents.map(([name, agent]) => agent.stalled && `The ${name} agent has lag and is not advancing.`),
  ].filter(Boolean);
  const state = !status.redis_up ? "Degraded" : isRecovering ? "Recovering" : alerts.length ? "Stalled" : status.ready ? "Live" : "Not ready";
  const severity = alerts.length ? "negative" : status.ready ? "positive" : "";
  if (status.lost_offsets) alerts.push(`Profiles lack up to ${formatCount(status.lost_offsets, "event")} that Redis lost and Kafka no longer holds.`);
  renderConnectionState(state, severity, alerts);
}

export function renderConnectionState(name, severity, alerts = []) {
  connectionState = name;
  getElement("state").className = `state ${severity}`;
  setChildren("alerts", alerts.map((text) => createHtml("p", { class: "notice negative" }, text)));
  renderPaused(isPaused);
}

/** Show whether polling is paused. The alerts and any state but "Live" stay. */
export function renderPaused(newIsPaused) {
  isPaused = newIsPaused;
  setText("pause", isPaused ? "Resume" : "Pause");
  setText("state", !isPaused ? connectionState : connectionState === "Live" ? "Paused" : `Paused · ${connectionState}`);
  getElement("state").toggleAttribute("data-paused", isPaused);
}

function formatExperiment({ experiment, holdout, scorer }) {
  const formatShare = (share) => share.toLocaleString("en", { style: "percent", maximumFractionDigits: 2 });
  const formatArm = ([name, arm]) => `${name} ${formatShare(arm.share)} (${arm.weights ? `weights ${arm.weights}` : (arm.scorer ?? scorer)})`;
  return [
    experiment && `The experiment “${experiment.name}” is running: ${Object.entries(experiment.arms).map(formatArm).join(", ")}.`,
    holdout && `The holdout is ${formatShare(holdout)} of listeners.`,
  ].filter(Boolean).join(" ");
}

const sumOverAgents = (status, metric) => sum(Object.values(status.agents).map((agent) => agent[metric]));

function createRateTile(counter, label) {
  const rates = snapshots.slice(1).map((current, i) => {
    const previous = snapshots[Math.max(0, i + 1 - RATE_WINDOW)];
    return (current[counter] - previous[counter]) / (current.uptime_seconds - previous.uptime_seconds);
  });
  const rate = rates.at(-1);
  const value = rate === undefined ? "–" : rate > 0 && rate < 10 ? rate.toFixed(1) : formatInteger(rate);
  return createTile(counter, label, value, `${formatInteger(snapshots.at(-1)[counter])} in all`, rates);
}

function createCountTile(id, label, count, note) {
  const element = createTile(id, label, formatInteger(count), note, []);
  element.classList.toggle("negative", count > 0);
  return element;
}

function createTile(id, label, value, note, trend) {
  const maximum = Math.max(...trend, 1e-9);
  const points = trend.map((y, i) => `${(100 * i) / (trend.length - 1)},${1 - y / maximum}`).join(" ");
  const attributes = { class: "sparkline", viewBox: "0 0 100 1", preserveAspectRatio: "none", "aria-hidden": true };
  const sparkline = trend.length > 1 && createSvg("svg", attributes, [createSvg("polygon", { points: `0,1 ${points} 100,1` }), createSvg("polyline", { points })]);
  return createHtml("div", { id }, [
    createHtml("dt", {}, label),
    createHtml("dd", {}, [createHtml("b", {}, value), sparkline, createHtml("small", {}, note)]),
  ]);
}
