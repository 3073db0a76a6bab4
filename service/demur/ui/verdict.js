// Choosing and sending a verdict. A choice lasts only while its case is on the screen, unchanged.

const MEANINGS = {
  accept: "The caller may act on the model's answer.",
  override: "The caller gets your answer instead.",
  reject: "The caller is told not to act.",
};

// `sent` is the last attempt.
const form = { verdict: null, amending: false, sending: false, sent: null };

const isOpenToMe = () => may("review") && (queue.shown?.status === "open" || form.amending);
const canJudge = () => canMove() && isOpenToMe();
const tell = (text, bad = true) => say($("outcome"), text, bad);

// Drafts may tell of patients, so they last only as long as the tab.
const draftKey = (it) => `demur-draft ${me.who} ${linkTo(it)}`;
const saveDraft = () => queue.shown && sessionStorage.setItem(draftKey(queue.shown), $("note").value);

function clearForm() {
  Object.assign(form, { amending: false, sent: null });
  $("note").value = $("amend-why").value = "";
  tell("");
  propose(null);
}

function openForm(shown) {
  $("note").value = sessionStorage.getItem(draftKey(shown)) ?? "";
  $("accept").hidden = !hasAnswer(shown);
  $("override").replaceChildren(...overrideFields(shown));
  $("whose").textContent = `For ${contextLine(shown.context) || caseName(shown)}`;
  drawForm();
}

function drawForm() {
  const it = queue.shown;
  redraw($("verdicts"), it.history, verdictHistory);
  for (const id of ["choices", "confirming"]) $(id).hidden = !isOpenToMe();
  $("noting").hidden = !isOpenToMe() && !$("note").value && document.activeElement !== $("note");
  $("amend").hidden = isOpenToMe() || !may("review");
  $("amending").hidden = !form.amending;
}

function startAmending() {
  form.amending = true;
  tell("");
  drawForm();
  $("amend-why").focus();
}

// One stray key never sends a verdict: this only readies it.
function propose(verdict) {
  if (verdict && !canJudge()) return;
  if (verdict === "accept" && !hasAnswer(queue.shown)) return tell("The model gave no answer, so there is none to accept.");
  form.verdict = verdict;
  for (const button of document.querySelectorAll("[data-verdict]")) button.ariaPressed = button.dataset.verdict === verdict;
  $("override").hidden = verdict !== "override";
  $("send").disabled = !verdict;
  nameTheVerdict();
  $("meaning").textContent = MEANINGS[verdict] ?? "";
  if (!verdict) return;
  tell("");
  focusNote();
}

// With the class that the caller will get, since "accept" alone doesn't say which.
function nameTheVerdict() {
  const value = { accept: queue.shown?.prediction.label, override: $("override").querySelector("select")?.value }[form.verdict];
  $("send-verdict").textContent = [form.verdict, value].filter(Boolean).join(": ");
}

function focusNote() {
  $("note").focus();
  $("note").selectionStart = $("note").value.length;
}

// The request for what is chosen, if that is complete.
function chosenVerdict() {
  const [shown, note] = [queue.shown, $("note").value];
  if (!form.verdict) return tell("Nothing was sent: choose a verdict first.");
  const fields = form.verdict === "override" ? [...$("override").querySelectorAll("input, select")] : [];
  if (shown.prediction.labels) {
    const changed = fields.some((field) => field.checked !== field.defaultChecked);
    fields[0]?.setCustomValidity(changed ? "" : "Change a finding, or accept the model's answer.");
  }
  if (![...fields, ...(form.amending ? [$("amend-why")] : [])].every((field) => field.reportValidity())) return null;
  const reviewer = isVerified(me) ? me.who : $("reviewer").value;
  const body = { id: shown.id, row: shown.row, verdict: form.verdict, note: note.toWellFormed(), reviewer };
  if (fields.length && hasFindings(shown)) body.value = Object.fromEntries(shown.targets.map((name, at) => [name, fields[at].checked]));
  else if (fields.length) body.value = shown.classes ? fields[0].value : fields.map((field) => Number(field.value));
  return form.amending ? { ...body, amend: true, why: $("amend-why").value, revision: shown.revision } : body;
}

// Whether the verdict in force is the one that we sent, perhaps without hearing back.
function isOurs(it) {
  const { sent } = form;
  const sameValue = sent?.value == null || answerText(sent.value) === answerText(it.value);
  return sent != null && sameValue && ["verdict", "note", "reviewer"].every((name) => sent[name] === it[name]);
}

// Takes in a newer state of the case on the screen, and withdraws any choice made before it.
function noteVerdicts(it) {
  if (form.sending || it.revision <= queue.shown.revision) return;
  Object.assign(queue.shown, it);
  if (isOurs(it)) {
    if ($("note").value === it.note) $("note").value = "";
    saveDraft();
    tell(`Your ${it.verdict} is recorded.`, false);
  } else {
    const draft = $("note").value ? " Your note is kept here, unsent." : "";
    tell(`This case was already ${it.revision > 1 ? "amended" : "resolved"} by ${it.reviewer || "someone"}, as shown above.${draft}`);
  }
  form.amending = false;
  propose(null);
  drawForm();
}

async function posted(model, body) {
  const path = modelPath(model, "reviews");
  form.sending = $("verdict").inert = $("list").inert = true;
  $("desk").focus({ preventScroll: true });
  tell("Sending…", false);
  try {
    return await api(path, {}, body).catch((error) => {
      if (error.status !== 409) throw error;
      return api(path, { id: body.id, row: body.row });
    });
  } finally {
    form.sending = $("verdict").inert = $("list").inert = false;
  }
}

async function sendVerdict() {
  const shown = queue.shown;
  const body = canJudge() && chosenVerdict();
  if (!body) return;
  form.sent = body;
  let it;
  try {
    it = await posted(shown.model, body);
  } catch (error) {
    if (error.status === 401) throw error;
    focusNote();
    const refused = error.status >= 400 && error.status < 500;
    tell(refused ? `Your verdict was refused. ${error.message}` : `${error.message} Your verdict may not have arrived. It is safe to confirm again.`);
    return $("outcome").scrollIntoView({ block: "nearest" });
  }
  if (queue.shown !== shown) return;
  tell("");
  noteVerdicts(it);
  if (!isOurs(it)) return refresh();
  const link = el("a", { href: linkTo(it) }, caseName(it));
  say($("message"), [link, `: ${it.verdict} recorded${it.value == null ? "" : `, as ${answerText(it.value)}`}.`]);
  say($("trouble"), "");
  if (!body.amend && queue.place !== null && $("status").value === "open") {
    leaveCaseForTheNext();
    scrollTo(0, 0); // to the receipt, and to whose case comes next
  }
  await loadQueue();
  await loadModels();
}
