// A case's picture, and the viewer that enlarges it.

const ZOOM_STEP = 2;
const MOST_ZOOM = 16; // screen pixels to one of the picture's

// Browsers tell PNG from JPEG by the content.
function sentPicture(base64) {
  const src = `data:image/png;base64,${base64}`;
  const image = el("img", { src, alt: "The picture of this case" });
  const button = el("button", { class: "enlarge" }, image, "Enlarge the picture");
  button.onclick = () => openViewer(image);
  return button;
}

function openViewer(image) {
  const enlarged = image.cloneNode();
  enlarged.onclick = (event) => zoomBy(ZOOM_STEP, event);
  $("viewport").replaceChildren(enlarged);
  $("viewer").showModal();
  enlarged.decode().then(
    () => zoomBy(0),
    () => say($("zoom"), "This browser can't show the picture.", true),
  );
}

// Keeps what lies under `point` in its place, or else the middle. It never goes below the size at
// which the whole picture fills the viewer.
function zoomBy(factor, point = null) {
  const viewport = $("viewport");
  const image = viewport.firstChild;
  if (!image?.naturalWidth) return;
  const frame = viewport.getBoundingClientRect();
  const before = image.getBoundingClientRect();
  const { x, y } = point ?? { x: frame.x + frame.width / 2, y: frame.y + frame.height / 2 };
  const whole = Math.min(frame.width / image.naturalWidth, frame.height / image.naturalHeight);
  const wanted = (factor * before.width) / image.naturalWidth;
  const zoom = Math.max(whole, Math.min(wanted, MOST_ZOOM));
  image.width = Math.max(1, Math.floor(zoom * image.naturalWidth));
  // Smoothing would draw detail that the picture doesn't have.
  image.style.imageRendering = zoom > 2 ? "pixelated" : "auto";
  const after = image.getBoundingClientRect();
  const growth = after.width / before.width;
  viewport.scrollBy(after.x + (x - before.x) * growth - x, after.y + (y - before.y) * growth - y);
  const size = `${count(image.naturalWidth)} × ${count(image.naturalHeight)} pixels`;
  say($("zoom"), `${Math.round(100 * zoom)}% of ${size}`);
}

$("zoom-in").onclick = () => zoomBy(ZOOM_STEP);
$("zoom-out").onclick = () => zoomBy(1 / ZOOM_STEP);
$("close-viewer").onclick = () => $("viewer").close();
$("viewer").onclose = () => $("viewport").replaceChildren();
$("viewer").onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey) return; // the browser's own zoom
  if (event.key === "+" || event.key === "=") zoomBy(ZOOM_STEP);
  if (event.key === "-") zoomBy(1 / ZOOM_STEP);
};
