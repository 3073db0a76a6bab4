// What has stopped a model, and the controls that stop and start it. Each asks for a reason.

// The words that are easily mixed up: who does each thing, and what ends it.
const STOP_WORDS = [
  ["Halt", "A person holds a model back, or some of its rows.", "A person resumes it."],
  [
    "Stop",
    "Demur holds a model back by itself, because of its outcomes. A trip is the moment at which " +
      "the breaker does that, once the outcomes show that the promise is broken.",
    "A person resets it, or promotes a retrained model with a promise of its own. " +
      "No promotion ends a stop by the limit on the drawdown.",
  ],
];

// `act` takes the reason, and gives the `text` of its result, which is `bad` if it did nothing.
// `fields` makes any further inputs for the dialog.
function control(model, { label, question, about = [], withRows = false, fields, act }) {
  if (!may("operate")) return null;
  const button = el("button", { "data-place": `${model.model} ${question}` }, label);
  button.onclick = () => {
    if ($("ask-do").disabled) return;
    $("ask-form").reset();
    $("ask-title").textContent = question;
    $("ask-about").replaceChildren(...[about].flat().map((text) => el("p", {}, text)));
    if (fields) $("ask-about").append(...fields());
    $("ask-do").textContent = label;
    $("ask-rows").hidden = !withRows;
    $("ask-name").hidden = $("ask-who").disabled = isVerified(me);
    $("ask-who").value = typedName();
    say($("ask-problem"), "");
    onSubmit("ask-form", () => carryOut(model, act));
    $("ask").showModal();
  };
  return button;
}

async function carryOut(model, act) {
  // So that a double click, or a second Enter, acts once.
  $("ask-do").disabled = true;
  say($("ask-problem"), "Sending…");
  let result;
  try {
    result = await act($("ask-why").value);
  } catch (error) {
    // After a conflict, the person must first see what has changed.
    const canRetry = error.status !== 409 && $("ask").open;
    if (canRetry) return say($("ask-problem"), `${error.message} It is safe to try again.`, true);
    result = { text: error.message, bad: true };
  } finally {
    $("ask-do").disabled = false;
  }
  $("ask").close();
  say($("message"), `${model.model}: ${result.text}`, result.bad);
  await refresh();
}

// Reads the context that was typed into the dialog.
function typedRows() {
  const pairs = pairsIn($("ask-where").value).map((pair) =>
    pair.match(/^([^=]+?)\s*=\s*(.+)$/)?.slice(1),
  );
  const where = pairs.includes(undefined) ? {} : Object.fromEntries(pairs);
  if (Object.keys(where).length < pairs.length) {
    throw new Error("Write key=value, such as symbol=AMD, once for each key.");
  }
  return where;
}

function haltedRows({ keys, where }) {
  if (!keys.length) return "all rows";
  return where ? `rows with ${contextLine(where)}` : `rows with an erased ${keys.join(" and ")}`;
}
const nothingAffected = (why) => ({ text: `Nothing was affected: ${why}.`, bad: true });

function haltText(halt) {
  const why = halt.why ?? "To end it, use demur resume.";
  const since = `since ${moment(halt.time)}, by ${nameOnRecord(halt)}`;
  const text = `Halted for ${haltedRows(halt)} ${since}. ${why}`;
  return halt.warning ? `${text} (${halt.warning})` : text;
}

// `stopped` is a model, or one of its subgroups.
function tripText(stopped) {
  const whose = stopped.name ? ` for ${stopped.name}` : "";
  return `Stopped by the breaker${whose} since ${moment(stopped.tripped_at)}. ${stopped.why_tripped}`;
}

const textForReset = (stopped) => [tripText(stopped), ...recoveryTexts(stopped)].join(" ");

function haltControl(model) {
  async function act(why) {
    const typed = typedRows();
    const { warning } = await api(modelPath(model.model, "halt"), {}, { why, where: typed });
    if (warning) return { text: warning, bad: true };
    const where = { ...site(), ...typed }; // as the server narrowed it
    return { text: `Halted for ${haltedRows({ keys: Object.keys(where), where })}.` };
  }
  return control(model, {
    label: "Halt",
    question: site() ? `Halt ${model.model} for ${contextLine(site())}?` : `Halt ${model.model}?`,
    about:
      "Callers are told at once not to act on its answers. " +
      "That lasts until a person resumes it, also through restarts and new versions.",
    withRows: true,
    act,
  });
}

function resumeControl(model, halt) {
  async function act(why) {
    const reply = await api(
      modelPath(model.model, "resume"),
      {},
      { why, where: halt.where, halted_at: halt.time },
    );
    if (!reply.was_halted) return nothingAffected("that halt had already ended");
    const others = reply.halts.length ? " Other halts still hold." : "";
    return { text: `The halt of ${haltedRows(halt)} has ended.${others}` };
  }
  if (!halt.where) return null; // it was erased, so only a command can name these rows
  return control(model, {
    label: "Resume",
    question: `Resume ${haltedRows(halt)}?`,
    about: [haltText(halt), "Resuming ends this halt alone, and no stop that Demur made itself."],
    act,
  });
}

function trippedParts(model) {
  if (model.wholly_stopped) return [model];
  return model.subgroups.filter((subgroup) => subgroup.breaker_tripped);
}

// The reset of a whole model ends all these, so a person is shown them all.
function stopsEndedByReset(model) {
  const tripped = trippedParts(model);
  const stops = tripped.map((part) => ({ time: part.tripped_at, text: textForReset(part) }));
  if (model.limits?.stopped_at) {
    const text = `${drawdownText(model.limits)} After a reset, the present profit is the peak.`;
    stops.push({ time: model.limits.stopped_at, text });
  }
  const times = stops.map(({ time }) => time);
  return { latest: times.sort().at(-1), texts: stops.map(({ text }) => text) };
}

function breakerControl(model, stopped) {
  const subgroup = stopped.name;
  const { latest, texts } = subgroup
    ? { latest: stopped.tripped_at, texts: [textForReset(stopped)] }
    : stopsEndedByReset(model);
  async function act(why) {
    const body = { why, tripped_at: latest };
    const reply = await api(
      modelPath(model.model, "breaker/reset"),
      { version: model.version, subgroup },
      body,
    );
    return reply.was_tripped
      ? { text: "The breaker is reset." }
      : nothingAffected(`${subgroup ?? "the model"} wasn't stopped`);
  }
  return control(model, {
    label: `Reset ${subgroup ?? "the breaker"}`,
    question: `Let ${subgroup ?? model.model} be acted on again?`,
    about: [
      ...texts,
      "Resetting ends this stop, and the breaker starts its test afresh. It mends nothing, so " +
        "reset only once the cause is gone. It ends no halt by a person.",
    ],
    act,
  });
}

function driftControl(model) {
  async function act(why) {
    const reply = await api(
      modelPath(model.model, "drift/reset"),
      { version: model.version },
      { why },
    );
    return reply.had_drifted
      ? { text: "The warning of drift is cleared." }
      : nothingAffected("there was no warning of drift");
  }
  return control(model, { label: "Clear the warning", question: "Test for drift afresh?", act });
}

// Lists what stops a model, each with its `text`, and a function that makes the control to end it.
function stopsOf(model) {
  return [
    ...model.halts.map((halt) => ({
      text: haltText(halt),
      ending: () => resumeControl(model, halt),
    })),
    ...limitStops(model),
    ...trippedParts(model).map((stopped) => ({
      text: tripText(stopped),
      ending: () => breakerControl(model, stopped),
      evidence: () => tripEvidence(stopped),
    })),
  ];
}

// Equal for spellings of one key or value. These follow core/names.py and core/context.py.
const folded = (text) => String(text).normalize("NFKC").toLowerCase().trim().replace(/\s+/g, " ");
const looseKey = (key) => folded(key).replace(/[ _-]+/g, " ");
const looseValue = (value) =>
  folded(value)
    .replace(/^true$/, "1")
    .replace(/^false$/, "0")
    .replace(/^(-?\d+)[.,]0{1,2}$/, "$1");

// How many of a subgroup's rows a halt covers: "all", "some" or "none".
function haltedShare(halt, by, subgroup) {
  if (!halt.keys.length) return "all";
  const key = halt.where && halt.keys.find((name) => looseKey(name) === looseKey(by));
  if (key && looseValue(halt.where[key]) !== looseValue(subgroup.name)) return "none";
  if (key && halt.keys.length === 1) return "all";
  return halt.warning ? "none" : "some";
}

function subgroupState(model, subgroup) {
  const shares = model.halts.map((halt) => haltedShare(halt, model.by, subgroup));
  const stops = [];
  if (shares.includes("all")) stops.push("halted");
  const isStopped = model.wholly_stopped || subgroup.breaker_tripped;
  if (isStopped || model.limits?.holding.length) stops.push("stopped");
  if (stops.length) return stops.join(" and ");
  const [going, held] = model.words.trade ? ["in use", "always held"] : ["trading", "never trades"];
  if (!subgroup.may_trade) return held;
  if (model.silent) return "silent";
  if (model.on_paper) return "on paper";
  return shares.includes("some") ? `${going}, except for halted rows` : going;
}

// Red is for what holds a model back, and "wary" for what only might.
const warning = (text, button, tone = "bad") =>
  el("p", {}, el("span", { class: tone }, `${text} `), button);

const stopWords = () =>
  fold(
    "What are a halt, a stop, a trip, a resume and a reset?",
    "overview",
    table("Halts and stops", ["Word", "What it is", "What ends it"], STOP_WORDS),
    el("p", {}, "Under either, callers are told not to act. Ending one never ends the other."),
  );

function showStops(models) {
  const lines = models.flatMap((model) =>
    stopsOf(model).map(({ text }) => `${model.model}: ${text}`),
  );
  $("stops").tabIndex = lines.length ? 0 : -1; // it may scroll
  redraw($("stops"), lines, () => lines.map((text) => warning(text)));
}
