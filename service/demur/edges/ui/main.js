// Views, the API key, and what each control does.

const REFRESH_MS = 5000;
const view = () => (location.hash === "#overview" ? "overview" : "queue");
let failure = null;

function guarded(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      if (error.status === 401) return askForKey();
      failure = error.message;
      say(failure, true);
    }
  };
}

function show(name) {
  for (const id of ["sign-in", "queue", "overview"]) $(id).hidden = id !== name;
  for (const id of ["queue", "overview"]) {
    if (id === name) $(`to-${id}`).setAttribute("aria-current", "page");
    else $(`to-${id}`).removeAttribute("aria-current");
  }
}

function askForKey() {
  say(sessionStorage.getItem("demur-key") ? "That key was refused." : "", true);
  sessionStorage.removeItem("demur-key");
  show("sign-in");
  $("key").focus();
}

const refresh = guarded(async () => {
  if ($("model").length === 1) {
    const { models } = await api("models");
    $("model").replaceChildren($("model")[0], ...models.map(({ name }) => el("option", { value: name }, name)));
  }
  show(view());
  await (view() === "queue" ? loadQueue() : loadOverview());
  if ($("message").textContent === failure) say("");
});

document.onkeydown = guarded(onKey);
$("note").onfocus = () => takeLettersAs("note");
for (const button of document.querySelectorAll("[data-verdict]")) {
  button.onclick = () => propose(button.dataset.verdict);
}
$("send").onclick = guarded(sendVerdict);
$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("demur-key", $("key").value.trim());
  $("key").value = "";
  $("key").blur();
  say("");
  refresh();
};
$("model").onchange = () => {
  leaveCase();
  queue.limit = PAGE;
  refresh();
};
$("more").onclick = () => {
  queue.limit += PAGE;
  refresh();
};
$("hours").onchange = window.onhashchange = refresh;
$("reviewer").value = localStorage.getItem("demur-reviewer") ?? "";
$("reviewer").oninput = () => localStorage.setItem("demur-reviewer", $("reviewer").value);

refresh();
setInterval(() => document.hidden || !$("sign-in").hidden || refresh(), REFRESH_MS);
