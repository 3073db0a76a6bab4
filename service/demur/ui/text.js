// A case's text, which is shown as it was sent, and never as markup.

function sentText(text) {
  if (!text.trim()) return [heading("The text"), quiet("It is empty.")];
  // A long text scrolls, which a keyboard can do only if the box takes the focus.
  const box = { class: "sent-text", dir: "auto", tabindex: "0", role: "region" };
  return [heading("The text"), el("div", { ...box, "aria-label": "The text" }, text)];
}
