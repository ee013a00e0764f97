// The entry point: page state, polling and event handlers.

import { ACTIVITY_LIMIT } from "./activity.js";
import { ApiError, TOKEN_KEY, coalesceCalls, fetchJson, pollWhileVisible } from "./api.js";
import { highlightContext, renderProfile } from "./centroids.js";
import { buildRequest, isOpposite, renderControls, resetControls, setUpControls, suggestContextValues } from "./controls.js";
import { createHtml, getElement, setChildren, setText } from "./dom.js";
import { formatSummary, getProfileNotice, getRankingNotice } from "./notices.js";
import { parseList } from "./paste.js";
import { renderRanking, setTrackStyles } from "./ranking.js";
import { renderConnectionState, renderPaused, renderStatus } from "./status.js";
import { fitsInUrl, saveView, view } from "./view.js";

const STATUS_TIMEOUT_MS = 3_000;
const NO_PROFILE = { profile: null, globalProfile: { conditions: {} }, notice: "" };

let status = null; // null while the worker is unreachable
let samples = null; // null until the first response
let pastedList = view.has("list") ? parseList(view.get("list")) : null;
let isPaused = false;
let rankingCacheKey = ""; // the server state that the displayed ranking depends on

const getUserId = () => view.get("user") ?? samples.lists[0]?.user_id ?? "";

const refreshStatus = coalesceCalls(async () => {
  if (!getElement("token-prompt").hidden) return;
  try {
    status = await fetchJson("status", { timeoutMs: STATUS_TIMEOUT_MS });
    if (!samples) initializePage(await fetchJson("samples"));
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    status = null;
    if (error.status === 401) return promptForToken();
    return renderConnectionState("No connection", "negative", [`Nothing here is live: ${error.message}.`]);
  }
  getElement("main").hidden = false;
  renderStatus(status);
});

const refreshProfile = coalesceCalls(async () => {
  const result = { ...NO_PROFILE, userId: getUserId() };
  try {
    if (status?.redis_up === false) throw new ApiError("Redis is down", 503);
    [result.globalProfile, result.profile] = await Promise.all([fetchJson("everybody"), fetchProfile(result.userId)]);
    result.notice = status ? getProfileNotice(result, status) : "";
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    result.notice = `The profiles can’t be read: ${error.message}.`;
  }
  if (result.userId !== getUserId()) return;
  renderProfile(result);
  suggestContextValues(result.globalProfile);
  const cacheKey = [result.profile?.events, result.notice, status?.started_ms, status?.ranking.weights_version].join();
  if (cacheKey !== rankingCacheKey) refreshRanking();
  rankingCacheKey = cacheKey;
});

const refreshRanking = coalesceCalls(async () => {
  const [userId, list] = [getUserId(), getList()];
  if (!list) return clearRanking({ text: "Paste a list below, and see how it is ordered for a listener at each hour." });
  if (!userId && list.isWholeMessage === false) return clearRanking({ notice: "Look up a listener above, to order the list for them." });
  const { hour, message } = buildCurrentRequest();
  const path = hour === null ? "preview" : `preview?${new URLSearchParams({ hour })}`;
  const isStale = () => userId !== getUserId() || list.message !== getList()?.message;
  let preview;
  try {
    preview = await fetchJson(path, { body: list.invalidJson ?? JSON.stringify(message) });
  } catch (error) {
    if (isStale()) return;
    const isInvalid = [400, 413].includes(error.status);
    if (!isInvalid) rankingCacheKey = ""; // retry on the next poll
    return clearRanking({ [isInvalid && pastedList ? "error" : "notice"]: `The list was not re-ranked: ${error.message}.` });
  }
  if (isStale()) return;
  renderControls(buildCurrentRequest(), preview);
  setText("list-text", formatSummary(preview));
  setText("list-notice", getRankingNotice(preview, status));
  setText("paste-error", fitsInUrl() ? "" : "This list is too long for the page’s address, so a reload or a link will not restore it.");
  renderRanking(preview, { isOpposite: isOpposite(message) });
  highlightContext(preview.answer.context);
});

/** Return the pasted list, else the demo's list for the user, else null. */
function getList() {
  const sample = samples.lists.find((list) => list.user_id === getUserId()) ?? samples.lists[0];
  return pastedList ?? (sample ? { message: sample, isWholeMessage: false } : null);
}

const buildCurrentRequest = () => buildRequest(getList() ?? {}, getUserId());

function initializePage(loadedSamples) {
  samples = loadedSamples;
  setUpControls(status.ranking, () => {
    renderControls(buildCurrentRequest());
    refreshRanking();
    if (isPaused) refreshStatus();
  });
  setText("about", samples.description);
  setTrackStyles(samples.labels);
  setChildren("listeners", samples.lists.map(({ user_id: value }) => createHtml("option", { value })));
  getElement("next-listener").hidden = samples.lists.length < 2;
  getElement("paste").open = !samples.lists.length || view.has("list");
  getElement("list").value = view.get("list") ?? "";
  renderSelection();
}

/** Save `changes` of the user or the list, and show the result, even while the page is paused. */
async function changeSelection(changes) {
  const previousUserId = getUserId();
  saveView({ ...changes, track: null });
  if (getUserId() !== previousUserId) {
    renderProfile({ ...NO_PROFILE, userId: getUserId() });
    clearRanking({});
  }
  if (isPaused) await refreshStatus();
  renderSelection();
}

function renderSelection() {
  getElement("listener").value = getUserId();
  setText("clear-list", pastedList ? (samples.lists.length ? "Use the demo’s lists" : "Clear") : "");
  renderControls(buildCurrentRequest());
  refreshProfile();
  refreshRanking();
}

function promptForToken() {
  getElement("token-error").hidden = !sessionStorage.getItem(TOKEN_KEY);
  sessionStorage.removeItem(TOKEN_KEY);
  getElement("main").hidden = true;
  getElement("token-prompt").hidden = false;
  getElement("token").focus();
  renderConnectionState("Locked", "");
}

/** Fetch the summary of `userId` or null, and add to each condition its `centroid` by feature. */
async function fetchProfile(userId) {
  if (!userId) return null;
  const body = JSON.stringify({ user_ids: [userId], limit: ACTIVITY_LIMIT });
  const { features, profiles: [profile] } = await fetchJson("profiles", { body });
  for (const condition of Object.values(profile?.conditions ?? {}).flatMap(Object.values)) {
    condition.centroid = Object.fromEntries(features.map((feature, i) => [feature, condition.vector[i]]));
  }
  return profile;
}

function clearRanking({ text = "", notice = "", error = "" }) {
  setText("list-text", text);
  setText("list-notice", notice);
  setText("paste-error", error);
  if (error) getElement("paste").open = true;
  renderRanking(null);
  highlightContext({});
}

function onSubmit(id, handler) {
  getElement(id).addEventListener("submit", (event) => {
    event.preventDefault();
    handler();
  });
}

onSubmit("token-form", () => {
  sessionStorage.setItem(TOKEN_KEY, getElement("token").value);
  getElement("token").value = "";
  getElement("token-prompt").hidden = true;
  refreshStatus();
});

onSubmit("listener-form", () => changeSelection({ user: getElement("listener").value }));

onSubmit("list-form", () => {
  const text = getElement("list").value;
  if (!text.trim()) return setText("paste-error", "There are no track IDs to re-rank.");
  pastedList = parseList(text);
  if (pastedList.isWholeMessage) resetControls();
  const userId = pastedList.message?.user_id;
  changeSelection({ list: text, user: typeof userId === "string" ? userId : getUserId() });
});

getElement("clear-list").addEventListener("click", () => {
  pastedList = null;
  getElement("list").value = "";
  changeSelection({ list: null });
});

getElement("next-listener").addEventListener("click", () => {
  const ids = samples.lists.map((list) => list.user_id);
  changeSelection({ user: ids[(ids.indexOf(getUserId()) + 1) % ids.length] });
});

getElement("pause").addEventListener("click", () => {
  isPaused = !isPaused;
  renderPaused(isPaused);
  if (!isPaused) refreshStatus();
});

pollWhileVisible(() => isPaused || refreshStatus(), { maxDelayMs: 1_000 });
pollWhileVisible(() => isPaused || !status || !samples || refreshProfile(), { maxDelayMs: 5_000 });
