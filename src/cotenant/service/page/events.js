// The latest events, newest first, with their pictures.
import { address, read } from "./api.js";
import { find, html, keepChildren } from "./dom.js";
import { showPicture } from "./pictures.js";
import { clock, duration } from "./words.js";

const SHOWN = 20;

export async function refreshEvents() {
  if (document.hidden) return;
  const events = await read("/api/events", { limit: SHOWN, not_type: "track_end" });
  find("#events .empty").hidden = events.length > 0;
  keepChildren(find("#events ol"), events.reverse(), {
    key: (event) => `${event.event_id} ${event.number}`,
    make: rowFor,
    update: (row, { picture }) => picture && showPicture(find("img", row), address(picture)),
  });
}

function rowFor(event) {
  const when = event.timestamp ? clock(new Date(event.timestamp)) : `at ${event.time_seconds.toFixed(1)} s`;
  const [what, where] = [sentence(event), `${event.source} · ${when}`];
  const button = html("button", { "aria-label": "Enlarge the picture" }, html("img", { alt: "", hidden: "" }));
  button.disabled = !event.picture;
  button.onclick = () => enlarge(address(event.picture), `${what}, ${where}`);
  return html("li", {}, button, html("div", {}, what, html("small", {}, where)));
}

function sentence({ type, label, id, line, direction, zone, dwell_seconds }) {
  const who = label === null ? "" : `${label}${id === null ? "" : ` ${id}`} `;
  const stay = typeof dwell_seconds === "number" ? ` after ${duration(dwell_seconds)}` : "";
  if (type === "cross" && line) return `${who}went ${direction} at ${line}`;
  if (type === "enter" && zone) return `${who}entered ${zone}`;
  if (type === "exit" && zone) return `${who}left ${zone}${stay}`;
  if (type === "overstay" && zone) return `${who}is still in ${zone}${stay}`;
  return `${who}${type}`;
}

function enlarge(url, caption) {
  find("#viewer img").src = url;
  find("#viewer p").textContent = caption;
  find("#viewer").showModal();
}
