// The keyboard. Letters are shortcuts only until text begins, and after that only Esc brings them back.

const SHORTCUTS = {
  a: { usable: canJudge, run: () => propose("accept") },
  o: { usable: canJudge, run: () => propose("override") },
  r: { usable: canJudge, run: () => propose("reject") },
  n: { usable: canJudge, run: focusNote },
  j: { usable: canMove, run: () => move(1) },
  k: { usable: canMove, run: () => move(-1) },
  v: { usable: () => true, run: () => (location.hash = view() === "queue" ? "overview" : "queue") },
};

// What a letter is: a "shortcut", part of the "note", or "ignored".
let letters = "shortcut";

function takeLettersAs(meaning) {
  letters = meaning;
  $("ignoring").hidden = meaning !== "ignored";
}

function endNote() {
  if (letters === "note") takeLettersAs("shortcut");
}

function isText(event) {
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  // A space still presses a button, and scrolls until text begins.
  const command = event.key === " " && (letters === "shortcut" || event.target.matches("button, summary"));
  return [...event.key].length === 1 && !modified && !command;
}

async function onText(event) {
  const shortcut = SHORTCUTS[event.key];
  const writing = letters === "note" && canJudge();
  if (letters !== "ignored" && !writing && shortcut?.usable()) {
    event.preventDefault();
    await shortcut.run();
  } else if (letters !== "ignored" && canJudge()) {
    // The browser then types it there, and not into a dropdown that had the focus.
    focusNote();
  } else {
    // It was meant for no case on the screen, and so is whatever follows it.
    event.preventDefault();
    propose(null);
    takeLettersAs("ignored");
  }
}

async function onKey(event) {
  if (event.isComposing || $("ask").open || !me) return;
  if (event.key === "Escape") {
    if (event.target.matches("input, textarea, select")) $("desk").focus({ preventScroll: true });
    propose(null);
    takeLettersAs("shortcut");
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (!event.repeat) await sendVerdict();
  } else if (isText(event) && !event.target.matches("input, textarea")) {
    await onText(event);
  }
}
