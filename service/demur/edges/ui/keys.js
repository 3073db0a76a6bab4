// The keyboard. Letters are shortcuts only until text begins, and after that only Esc brings them back.

// Letters closer together than this may be one word.
const PAUSE_MS = 500;
const VERDICT_KEYS = { a: "accept", o: "override", r: "reject" };
const SHORTCUTS = {
  ...Object.fromEntries(Object.entries(VERDICT_KEYS).map(([key, verdict]) => [key, { usable: canJudge, run: () => propose(verdict) }])),
  n: { usable: canJudge, run: focusNote },
  j: { usable: canMove, run: () => move(1), leaves: true },
  k: { usable: canMove, run: () => move(-1), leaves: true },
  v: { usable: () => true, run: () => (location.hash = view() === "queue" ? "overview" : "queue"), leaves: true },
};

// What a letter is: a "shortcut", part of the "note", or "ignored".
let letters = "shortcut";
// The last letter: its `key` and `time`, any `shortcut` that it ran, and the address that its word left.
let last = {};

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

// "ok" is no override, and an "o" that stands apart after an "a" may be a change of mind.
function doubtTheChoice(previous, key, isQuick) {
  if (!form.verdict || !(previous.key in VERDICT_KEYS)) return;
  if (previous.shortcut && isQuick && key === key.toLowerCase()) {
    form.doubt = `“${previous.key}” may have been the first letter of your note`;
  } else if (!previous.shortcut && !isQuick && $("note").value.slice(form.mark) === previous.key) {
    form.doubt = `“${previous.key}” went into the note, and you may have meant ${VERDICT_KEYS[previous.key]}`;
  }
}

function ignoreText(event) {
  event.preventDefault();
  $("desk").focus({ preventScroll: true });
  propose(null);
  takeLettersAs("ignored");
}

async function onText(event) {
  const [previous, { key, timeStamp: time }] = [last, event];
  const isQuick = time - previous.time < PAUSE_MS;
  const inField = event.target.matches("input, textarea");
  const writing = inField || (letters === "note" && canJudge());
  const shortcut = letters !== "ignored" && !writing && SHORTCUTS[key]?.usable() && SHORTCUTS[key];
  const origin = isQuick && previous.origin;
  last = { key, time, shortcut };
  doubtTheChoice(previous, key, isQuick);
  if (shortcut) {
    event.preventDefault();
    last.origin = origin || (shortcut.leaves && (location.hash || "#"));
    await shortcut.run();
  } else if (origin) {
    // "just" and "jaundice" were meant for the case that their first letter left.
    ignoreText(event);
    location.replace(origin);
  } else if (!inField) {
    // The browser then types it into the note, and not into a dropdown that had the focus. Text for
    // no case on the screen is dropped, and so is whatever follows it.
    if (letters !== "ignored" && canJudge()) focusNote();
    else ignoreText(event);
  }
}

async function onKey(event) {
  if (event.isComposing || $("ask").open || !me) return;
  if (event.key === "Escape") {
    if (event.target.matches("input, textarea, select")) $("desk").focus({ preventScroll: true });
    propose(null);
    takeLettersAs("shortcut");
    last = {};
  } else if (event.key === "Backspace" && last.shortcut && last.key in VERDICT_KEYS) {
    propose(null);
  } else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    if (form.doubt) tell(`Nothing was sent: ${form.doubt}. If you do mean ${form.verdict}, click Confirm. Or press Esc, and choose again.`);
    else if (!event.repeat) await sendVerdict();
  } else if (isText(event)) {
    await onText(event);
  }
}
