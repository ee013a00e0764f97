// A user's recent tracks, top artists and feedback.

import { createHtml, formatCount, formatInteger, setChildren } from "./dom.js";
import { createTrackName, getArtistName } from "./tracks.js";

export const ACTIVITY_LIMIT = 4;

/** Show the lists of `summary`, which may be null, with the top artists at `timeOfDay`. */
export function renderActivity(summary, timeOfDay) {
  if (!summary) return setChildren("activity", []);
  const time = Object.hasOwn(summary.times_of_day, timeOfDay) ? timeOfDay : "morning";
  const createTracks = (tracks) => tracks.map((track) => createTrackName(track));
  setChildren("activity", [
    createList("recent-tracks", "Recent tracks", createTracks(summary.recent_tracks)),
    createList("top-artists", `Top artists, ${time}`, summary.times_of_day[time].top_artists.map(createArtist)),
    createList("likes", `Likes: ${formatInteger(summary.like_count)}`, createTracks(summary.likes)),
    createList("dislikes", `Dislikes: ${formatInteger(summary.dislike_count)}`, createTracks(summary.dislikes)),
  ]);
}

function createArtist(artist) {
  const name = createHtml("bdi", {}, getArtistName(artist) ?? "An artist not in the catalogue");
  return createHtml("span", { class: "track" }, [name, createHtml("small", {}, formatCount(artist.plays, "play"))]);
}

function createList(id, heading, entries) {
  const list = createHtml("ol", {}, entries.map((entry) => createHtml("li", {}, [entry])));
  return createHtml("div", { id }, [createHtml("h3", {}, heading), entries.length ? list : createHtml("p", {}, "None")]);
}
