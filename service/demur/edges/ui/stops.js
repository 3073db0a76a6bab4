// What has stopped a model, and the controls that stop and start it. Each asks for a reason.

function control(model, label, question, act, withRows = false) {
  if (!may("operate")) return null;
  const button = el("button", { "data-place": `${model.model} ${question}` }, label);
  button.onclick = () => {
    $("ask-form").reset();
    $("ask-title").textContent = question;
    $("ask-do").textContent = label;
    $("ask-rows").hidden = !withRows;
    say($("ask-problem"), "");
    $("ask-form").onsubmit = async (event) => {
      event.preventDefault();
      say($("ask-problem"), "Sending…");
      try {
        const { warning } = await act($("ask-why").value);
        say($("message"), warning ?? `${model.model}: done.`, Boolean(warning));
      } catch (error) {
        return say($("ask-problem"), `${error.message} It is safe to try again.`, true);
      }
      $("ask").close();
      await refresh();
    };
    $("ask").showModal();
  };
  return button;
}

function typedRows() {
  const pairs = pairsIn($("ask-where").value).map((it) => it.match(/^([^=]+?)\s*=\s*(.+)$/)?.slice(1));
  const where = pairs.includes(undefined) ? {} : Object.fromEntries(pairs);
  if (Object.keys(where).length < pairs.length) throw new Error("Write key=value, such as symbol=AMD, once for each key.");
  return where;
}

function haltControl(model) {
  const act = (why) => api(modelPath(model.model, "halt"), {}, { why, where: typedRows() });
  return control(model, "Halt", `Halt ${model.model}?`, act, true);
}

function resetControl(model, what, label, question, subgroup) {
  const act = (why) => api(modelPath(model.model, `${what}/reset`), { version: model.version, subgroup }, { why });
  return control(model, label, question, act);
}

const haltedRows = (it) => (it.keys.length ? `rows with ${it.where ? contextLine(it.where) : `an erased ${it.keys.join(" and ")}`}` : "all rows");

// Each is a sentence, and a function that gives the control which ends it.
function stopsOf(model) {
  const halt = (it) => [
    `Halted for ${haltedRows(it)} since ${moment(it.time)}, by ${it.who}. ${it.why ?? "To end it, use demur resume."}`,
    () => it.where && control(model, "Resume", `Resume ${haltedRows(it)}?`, (why) => api(modelPath(model.model, "resume"), {}, { why, where: it.where })),
  ];
  const trip = (it) => [
    `Stopped by the breaker since ${moment(it.tripped_at)}. ${it.why_tripped}`,
    () => resetControl(model, "breaker", it.name ? `Reset ${it.name}` : "Reset the breaker", `Let ${it.name ?? model.model} be acted on again?`, it.name),
  ];
  const tripped = model.wholly_stopped ? [model] : model.subgroups.filter((it) => it.breaker_tripped);
  return [...model.halts.map(halt), ...tripped.map(trip)];
}

const warning = (text, button) => el("p", {}, el("span", { class: "bad" }, `${text} `), button);

function showStops(models) {
  const lines = models.flatMap((model) => stopsOf(model).map(([text]) => `${model.model}: ${text}`));
  $("stops").tabIndex = lines.length ? 0 : -1; // it may scroll
  redraw($("stops"), lines, () => lines.map((text) => warning(text)));
}
