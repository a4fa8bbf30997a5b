// Fetches the pictures of cards and events: only those on the screen, and a few at a time.
// A browser has six connections to a server, and the status must not wait behind pictures.

const AT_ONCE = 3;
const waiting = new Map(); // the newest address for each image, longest waiting first
const loading = new Set();

export function showPicture(image, url) {
  if (image.dataset.url !== url && isOnScreen(image.parentElement)) {
    waiting.set(image, url);
    loadNext();
  }
}

function loadNext() {
  for (const [image, url] of waiting) {
    if (loading.size >= AT_ONCE) return;
    if (loading.has(image)) continue;
    waiting.delete(image);
    if (image.isConnected && image.dataset.url !== url) load(image, url);
  }
}

// The old picture stays until the new one is whole, and for good if that never comes.
async function load(image, url) {
  loading.add(image);
  try {
    const reply = await fetch(url, { signal: AbortSignal.timeout(10000) });
    if (reply.ok) replace(image, await reply.blob(), url);
  } catch {
    // The banner tells that the run is lost.
  } finally {
    loading.delete(image);
    loadNext();
  }
}

function replace(image, jpeg, url) {
  const local = URL.createObjectURL(jpeg);
  const release = () => URL.revokeObjectURL(local);
  image.src = local;
  image.decode().then(release, release);
  image.dataset.url = url;
  image.hidden = false;
}

function isOnScreen(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return !document.hidden && bottom > 0 && top < innerHeight;
}
