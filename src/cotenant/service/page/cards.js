// A card for each source, with those in trouble first.
import { address, send, sourcePath } from "./api.js";
import { attempt, find, keepChildren, setBadge, setText } from "./dom.js";
import { openEditor } from "./editor.js";
import { showPicture } from "./pictures.js";
import { openSettings } from "./settings.js";
import { drawShapes, shapesOf } from "./shapes.js";
import { byLabel, duration } from "./words.js";

const RANKS = { down: 0, failed: 0, up: 1, ended: 2 };
const OLD_SECONDS = 10;
const sourceOf = new WeakMap();

export function showCards(sources, run) {
  find("#sources .empty").hidden = sources.length > 0;
  keepChildren(find("#cards"), [...sources].sort((a, b) => RANKS[a.state] - RANKS[b.state]), {
    key: (source) => source.key,
    make: newCard,
    update: (card, source) => update(card, source, run),
  });
}

function newCard() {
  const card = find("#card").content.firstElementChild.cloneNode(true);
  const retry = () => send("PATCH", sourcePath(sourceOf.get(card).name), {});
  find(".draw", card).onclick = () => openEditor(sourceOf.get(card));
  find(".edit", card).onclick = () => openSettings(sourceOf.get(card));
  find(".retry", card).onclick = ({ target }) => attempt(target, find("#outcome"), retry);
  find("img", card).onload = () => overlay(card);
  return card;
}

function update(card, source, { isStale, silentSeconds }) {
  sourceOf.set(card, source);
  const state = isStale && source.state === "up" ? "stale" : source.state;
  const hasPicture = source.pictured_frame !== null;
  card.dataset.state = state;
  setBadge(find(".badge", card), state);
  setText(find("h3", card), source.name);
  setText(find("p", card), source.problem ?? (byLabel(source.labels) || "No objects"));
  figuresOf(source).forEach((text, at) => setText(card.querySelectorAll("dd")[at], text));
  find(".draw", card).hidden = !hasPicture || source.state === "failed" || source.state === "ended";
  find(".retry", card).hidden = source.state !== "failed";

  const age = source.picture_age_seconds + silentSeconds;
  setText(find(".age", card), hasPicture ? `Picture from ${duration(age)} ago` : "No picture");
  find(".age", card).hidden = hasPicture && state === "up" && age < OLD_SECONDS;
  const url = address(`/page/${source.key}.jpg`, { frame: source.pictured_frame });
  if (hasPicture && !silentSeconds) showPicture(find("img", card), url);
  overlay(card);
}

function overlay(card) {
  const source = sourceOf.get(card);
  drawShapes(find(".picture", card), shapesOf(source.settings), source.picture_size);
}

function figuresOf(source) {
  return [
    source.frames_per_second.toFixed(1),
    source.latency_seconds === null ? "–" : `${Math.round(1000 * source.latency_seconds)} ms`,
    ...[source.frames, source.dropped, source.reconnects].map((count) => count.toLocaleString()),
  ];
}
