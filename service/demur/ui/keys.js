// The keyboard. Every shortcut is a chord, so a bare letter is always text.

// On a Mac, Option alone types letters such as å. Elsewhere Ctrl+Alt does, as AltGr.
const IS_MAC = navigator.platform.startsWith("Mac");
const CHORD = IS_MAC ? "Ctrl+Option+" : "Alt+";

async function moveIfFree(step) {
  if (canMove()) await move(step);
  else if (view() === "queue" && !$("open-first").hidden) await openFirstCase();
}

function switchView() {
  location.hash = view() === "queue" ? "overview" : "queue";
}

const SHORTCUTS = {
  a: () => propose("accept"),
  o: () => propose("override"),
  r: () => propose("reject"),
  j: () => moveIfFree(1),
  k: () => moveIfFree(-1),
  v: switchView,
};

function shortcutOf(event) {
  if (
    !event.altKey ||
    event.ctrlKey !== IS_MAC ||
    event.metaKey ||
    event.getModifierState("AltGraph")
  ) {
    return null;
  }
  // Where the layout gives no Latin letter, the key's place stands in for one.
  const letter = /^[a-z]$/i.test(event.key) ? event.key : event.code.replace("Key", "");
  return SHORTCUTS[letter.toLowerCase()];
}

// Whether the key types something that the element with the focus has no use for.
function isStrayText(event) {
  if (event.target.matches("textarea, input:not([type=checkbox])")) return false;
  // A space still presses a button, and scrolls until a note begins.
  if (event.key === " ") {
    return $("note").value !== "" && !event.target.matches("button, summary, input");
  }
  const isCommand = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  return !isCommand && ([...event.key].length === 1 || event.key === "Dead");
}

async function onKey(event) {
  if (event.isComposing || document.querySelector("dialog[open]") || !me) return;
  const shortcut = shortcutOf(event);
  if (shortcut) {
    event.preventDefault();
    await shortcut();
  } else if (event.key === "Escape" && event.target === $("search")) {
    $("desk").focus({ preventScroll: true });
    await endSearch();
  } else if (event.key === "Escape") {
    if (event.target.matches("input, textarea, select")) $("desk").focus({ preventScroll: true });
    propose(null);
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) await sendVerdict();
  } else if (isStrayText(event) && canJudge()) {
    // The browser then types it into the note, and not into a dropdown that had the focus.
    focusNote();
  }
}
