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

// The message sticks to the foot of the screen, but only once its case has come into view.
function tell(text, bad = true) {
  say($("outcome"), text, bad);
  const isOutOfSight = $("outcome").getBoundingClientRect().bottom > innerHeight + 1;
  if (text && isOutOfSight) $("outcome").scrollIntoView({ block: "nearest" });
}

// Drafts may tell of patients, so they last only as long as the tab.
const DRAFTED = ["note", "amend-why"];
const draftKey = (review, field) => `demur-draft ${me.who} ${linkTo(review)} ${field}`;
function saveDraft() {
  if (!queue.shown) return;
  for (const id of DRAFTED) sessionStorage.setItem(draftKey(queue.shown, id), $(id).value);
}
function dropDraft(review) {
  for (const id of DRAFTED) sessionStorage.removeItem(draftKey(review, id));
}

function clearForm() {
  Object.assign(form, { amending: false, sent: null });
  $("note").value = $("amend-why").value = "";
  tell("");
  propose(null);
}

function openForm(shown) {
  for (const id of DRAFTED) $(id).value = sessionStorage.getItem(draftKey(shown, id)) ?? "";
  // An amendment whose reply was lost may be on record all the same.
  if ($("amend-why").value.trim() === shown.history.at(-1)?.why) $("amend-why").value = "";
  form.amending = may("review") && $("amend-why").value !== "";
  $("accept").hidden = !hasAnswer(shown);
  $("override").replaceChildren(...overrideFields(shown));
  $("whose").textContent = `For ${contextLine(shown.context) || caseName(shown)}`;
  drawForm();
}

function drawForm() {
  redraw($("verdicts"), queue.shown.history, verdictHistory);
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
  if (verdict && canMove() && !may("review")) return tell(LACKING.review);
  if (verdict && !canJudge()) return;
  if (verdict === "accept" && !hasAnswer(queue.shown)) {
    return tell("The model gave no answer, so there is none to accept.");
  }
  form.verdict = verdict;
  for (const button of document.querySelectorAll("[data-verdict]")) {
    button.ariaPressed = button.dataset.verdict === verdict;
  }
  $("override").hidden = verdict !== "override";
  $("send").disabled = !verdict;
  nameTheVerdict();
  $("meaning").textContent = MEANINGS[verdict] ?? "";
  if (!verdict) return;
  tell("");
  focusNote();
}

// Names the class that the caller will get, since "accept" alone doesn't say which.
function nameTheVerdict() {
  let label = null;
  if (form.verdict === "accept") label = chosenByModel(queue.shown);
  if (form.verdict === "override") label = $("override").querySelector("select")?.value;
  $("send-verdict").textContent = label ? `${form.verdict}: ${label}` : (form.verdict ?? "");
}

function focusNote() {
  $("note").focus();
  $("note").selectionStart = $("note").value.length;
}

// Builds the request for what is chosen, or shows what it still lacks.
function chosenVerdict() {
  const { shown } = queue;
  const note = $("note").value;
  if (!form.verdict) return tell("Nothing was sent: choose a verdict first.");
  const fields =
    form.verdict === "override" ? [...$("override").querySelectorAll("input, select")] : [];
  if (fields[0]?.type === "checkbox") {
    const changed = fields.some((field) => field.checked !== field.defaultChecked);
    fields[0].setCustomValidity(changed ? "" : "Change a finding, or accept the model's answer.");
  }
  const required = [...fields];
  if (form.amending) required.push($("amend-why"));
  if (!isVerified(me)) required.push($("reviewer"));
  if (!required.every((field) => field.reportValidity())) return null;
  const reviewer = isVerified(me) ? me.who : typedName();
  const body = {
    id: shown.id,
    row: shown.row,
    verdict: form.verdict,
    note: note.toWellFormed(),
    reviewer,
  };
  if (fields.length) body.value = overrideValue(shown, fields);
  return form.amending
    ? { ...body, amend: true, why: $("amend-why").value, revision: shown.revision }
    : body;
}

// Whether the verdict in force is the one that we sent, perhaps without hearing back.
function isOurs(review) {
  const { sent } = form;
  const sameValue = sent?.value == null || answerText(sent.value) === answerText(review.value);
  return (
    sent != null &&
    sameValue &&
    ["verdict", "note", "reviewer"].every((name) => sent[name] === review[name])
  );
}

// Takes in a newer state of the case on the screen, and withdraws any choice made before it.
function noteVerdicts(review) {
  if (form.sending || review.revision <= queue.shown.revision) return;
  Object.assign(queue.shown, review);
  if (isOurs(review)) {
    if ($("note").value === review.note) $("note").value = "";
    $("amend-why").value = "";
    saveDraft();
    tell(`Your ${review.verdict} is recorded.`, false);
  } else {
    const draft = $("note").value ? " Your note is kept here, unsent." : "";
    const done = review.revision > 1 ? "amended" : "resolved";
    tell(
      `This case was already ${done} by ${review.reviewer || "someone"}, as shown above.${draft}`,
    );
  }
  form.amending = false;
  propose(null);
  drawForm();
}

function setSending(sending) {
  form.sending = sending;
  $("verdict").inert = sending;
  $("list").inert = sending;
}

// Gives the case as it then stands, also where someone else's verdict came first.
async function postVerdict(model, body) {
  const path = modelPath(model, "reviews");
  setSending(true);
  $("desk").focus({ preventScroll: true });
  tell("Sending…", false);
  try {
    return await api(path, {}, body).catch((error) => {
      if (error.status !== 409) throw error;
      return api(path, { id: body.id, row: body.row });
    });
  } finally {
    setSending(false);
  }
}

async function sendVerdict() {
  const shown = queue.shown;
  if (!canJudge()) return;
  const body = chosenVerdict();
  if (!body) return;
  form.sent = body;
  let review;
  try {
    review = await postVerdict(shown.model, body);
  } catch (error) {
    if (error.status === 401) throw error;
    focusNote();
    const refused = error.status >= 400 && error.status < 500;
    return tell(
      refused
        ? `Your verdict was refused. ${error.message}`
        : `${error.message} Your verdict may not have arrived. It is safe to confirm again.`,
    );
  }
  if (queue.shown !== shown) return;
  tell("");
  noteVerdicts(review);
  if (!isOurs(review)) return refresh();
  const link = el("a", { href: linkTo(review) }, caseName(review));
  say($("message"), [link, `: ${review.verdict} recorded${asValue(review)}.`]);
  say($("trouble"), "");
  if (!body.amend && queue.place !== null && $("status").value === "open") {
    leaveCaseForTheNext();
    scrollTo(0, 0); // to the receipt, and to whose case comes next
  }
  await loadQueue();
  await loadModels();
}
