// A track's name, as every list shows it.

import { createHtml } from "./dom.js";

export const getArtistName = (track) => track.artist_name ?? track.artist_id;

/** Create the title, or else the ID, and the artist of `track`, followed by the `badges` elements. */
export function createTrackName(track, badges = []) {
  const artist = getArtistName(track);
  return createHtml("span", { class: "track" }, [
    createHtml("bdi", { title: track.track_id ?? track.track_key }, track.title ?? track.track_id ?? "A track not in the catalogue"),
    artist && createHtml("small", { class: "artist-name", dir: "auto" }, artist),
    ...badges,
  ]);
}
