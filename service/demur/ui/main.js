// Views, signing in, and what each control does.

const REFRESH_MS = 5000;
const VIEWS = {
  queue: ["review", "read"],
  overview: ["review", "operate", "read"],
  answers: ["review", "read"],
  audit: ["read"],
};
const LACKING = {
  cases: "Your key can't open cases. That needs the role review or read.",
  review: "Your key can read cases, but can't give a verdict. That needs the role review.",
  operate: "Your key can't halt, resume or reset a model. That needs the role operate.",
};
const latestOverview = latestOnly();
let refreshing = 0;

function view() {
  if (!me) return "sign-in";
  const allowed = Object.keys(VIEWS).filter((name) => may(...VIEWS[name]));
  return allowed.find((name) => location.hash.split("?")[0] === `#${name}`) ?? allowed[0];
}

// Wraps an action, so that its failure is shown, and a refused key asks for another.
function guarded(action) {
  return async (...given) => {
    try {
      await action(...given);
    } catch (error) {
      if (error.status === 401) askForKey();
      else say($("trouble"), `${error.message} What you see may be out of date.`, true);
    }
  };
}

// Says why a control that the person may look for isn't there.
function whatIsLacking() {
  if (view() === "queue" && !may("review")) return LACKING.review;
  if (view() !== "overview") return "";
  if (!may(...VIEWS.queue)) return LACKING.cases;
  return may("operate") ? "" : LACKING.operate;
}

function showView() {
  for (const id of ["sign-in", ...Object.keys(VIEWS)]) $(id).hidden = id !== view();
  for (const [id, roles] of Object.entries(VIEWS)) {
    $(`to-${id}`).hidden = !may(...roles);
    $(`to-${id}`).ariaCurrent = id === view() ? "page" : "false";
  }
  $("stops").hidden = !me;
  $("confined").textContent = confinementText();
  $("confined").hidden = !me?.confined_to;
  $("lacking").textContent = whatIsLacking();
  $("me").textContent = me && isVerified(me) ? `Signed in as ${me.who}` : "";
  $("typed-name").hidden = !me || isVerified(me);
  $("sign-out").hidden = !me || !sessionStorage.getItem("demur-key");
}

function askForKey() {
  if (sessionStorage.getItem("demur-key")) say($("trouble"), "That key was refused.", true);
  sessionStorage.removeItem("demur-key");
  say($("message"), "");
  leaveCase();
  forgetAnswer();
  me = null;
  showView();
  $("key").focus();
}

async function loadModels() {
  const overview = await latestOverview(
    api("overview", { hours: view() === "overview" ? recentHours : 1 }),
  );
  if (!overview) return;
  $("open-count").textContent = overview.open ? count(overview.open) : "";
  const known = [...$("model").options].map((option) => option.value);
  for (const { model } of overview.models) {
    if (!known.includes(model)) $("model").append(el("option", { value: model }, model));
  }
  showStops(overview.models);
  if (view() === "overview") await showOverview(overview.models);
}

async function loadCaller() {
  const caller = await api("me");
  redraw($("banner"), caller.banner ?? "", (text) => {
    const [first, ...rest] = text.split("\n");
    return text ? [el("strong", {}, first), rest.map((line) => `\n${line}`)] : null;
  });
  // Behind a proxy, someone else may have signed on in another tab.
  if (me && isVerified(caller) && caller.who !== me.who) location.reload();
}

const refresh = guarded(async () => {
  refreshing += 1;
  try {
    if (!me) {
      me = await api("me");
      return await followLink();
    }
    showView();
    if (!view()) {
      return say($("trouble"), "This key has none of the roles review, operate and read.", true);
    }
    const loads = {
      queue: [loadQueue, loadCase],
      overview: [],
      answers: [loadAnswer],
      audit: [loadAudit],
    }[view()];
    await Promise.all([...loads, loadModels, loadCaller].map((load) => load()));
    say($("trouble"), "");
  } finally {
    refreshing -= 1;
  }
});

async function followLink() {
  const [kind, query] = location.hash.split("?");
  const { model = "", id = "", row = 0 } = Object.fromEntries(new URLSearchParams(query));
  showView();
  forgetAnswer();
  if (!form.sending) {
    propose(null);
    const linked = { model, id, row };
    if (kind === "#case" && id && view() === "queue" && !isChosen(linked)) await choose(linked);
  }
  await refresh();
}

function onSubmit(id, action) {
  $(id).onsubmit = guarded((event) => {
    event.preventDefault();
    return action();
  });
}

for (const key of document.querySelectorAll(".chord")) key.prepend(CHORD);
document.onkeydown = guarded(onKey);
window.onhashchange = guarded(followLink);
onSubmit("searching", searchQueue);
onSubmit("asking", askAboutAnswer);
onSubmit("sign-in", () => {
  sessionStorage.setItem("demur-key", $("key").value.trim());
  $("key").value = "";
  $("key").blur();
  return refresh();
});
$("sign-out").onclick = () => {
  sessionStorage.clear();
  location.replace(location.pathname);
};
$("reviewer").value = localStorage.getItem("demur-reviewer") ?? "";
$("reviewer").oninput = () => keepName($("reviewer").value);

for (const id of ["model", "status", "order"]) $(id).onchange = guarded(filterQueue);
$("search").oninput = guarded(async () => {
  const wasCleared = queue.search && !$("search").value;
  if (wasCleared) await searchQueue();
});
$("open-first").onclick = guarded(openFirstCase);
$("more").onclick = guarded(showMore);
$("end-search").onclick = guarded(() => {
  $("search").focus();
  return endSearch();
});
for (const id of DRAFTED) $(id).oninput = saveDraft;
for (const button of document.querySelectorAll("[data-verdict]")) {
  button.onclick = () => propose(button.dataset.verdict);
}
$("override").onchange = nameTheVerdict;
$("amend").onclick = startAmending;
$("send").onclick = guarded(sendVerdict);

$("stop-words").append(stopWords());
$("ask-who").oninput = () => keepName($("ask-who").value);
$("ask-cancel").onclick = () => $("ask").close();
$("action").append(...Object.keys(DEEDS).map((name) => el("option", {}, name)));
$("action").onchange = () => $("audit-search").requestSubmit();
onSubmit("audit-search", searchAudit);
$("earlier").onclick = () => {
  trail.limit *= 2;
  refresh();
};

function keepFresh() {
  const isSigningIn = !$("sign-in").hidden;
  if (!document.hidden && !refreshing && !isSigningIn) refresh();
}
document.onvisibilitychange = keepFresh;
setInterval(keepFresh, REFRESH_MS);
refresh();
