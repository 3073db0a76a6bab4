// What the page does for a key that is confined to some models, or to a site.

// The context of the key's site, or null for a key that sees all sites.
function site() {
  const where = me?.confined_to?.where ?? {};
  return Object.keys(where).length ? where : null;
}

function confinementText() {
  if (!me?.confined_to) return "";
  const { models } = me.confined_to;
  const ofModels = models.length && `the model${models.length > 1 ? "s" : ""} ${models.join(", ")}`;
  const ofSite = site() && `rows with ${contextLine(site())}`;
  const parts = [ofModels, ofSite].filter(Boolean).join(", and to ");
  return `Your key is confined to ${parts}. It sees and changes nothing else.`;
}

// A site may end only its own halts, and the stop of its own subgroup.
function siteStops(model) {
  const only = (own) => ({
    ...model,
    halts: model.halts.filter((halt) => halt.own === own),
    subgroups: model.subgroups.filter((subgroup) => subgroup.own === own),
  });
  const wider = stopsOf(only(false));
  const own = stopsOf({ ...only(true), limits: null, wholly_stopped: false });
  return [
    wider.map(({ text }) => [
      warning(text),
      quiet("This isn't for your site alone, so ending it takes a key that isn't confined to one."),
    ]),
    own.map(({ text, ending, evidence }) => [warning(text, ending()), evidence?.()]),
  ];
}

function siteFigures(model) {
  const subgroup = model.subgroups.find(({ own }) => own);
  if (!subgroup) {
    return [
      el(
        "div",
        { class: "figures" },
        figure("Open cases", count(model.reviews_open), "Of all versions."),
      ),
      quiet(
        "Its live figures and its drift aren't kept for your site alone, so they aren't shown. " +
          "They are for each subgroup of a model that was calibrated with --by.",
      ),
    ];
  }
  return [
    el("p", {}, `Its state for ${subgroup.name} is: ${subgroupState(model, subgroup)}.`),
    driftLine(model),
    driftNotes(model),
    subgroup.money && moneyFigures({ money: subgroup.money }),
    liveFigures({ ...model, ...subgroup }),
  ];
}

function siteCard({ model, agreement }) {
  const title = el("h2", {}, `${model.model}, version ${model.version}`);
  return el(
    "article",
    { class: "card" },
    el("div", { class: "title" }, title, haltControl(model)),
    siteStops(model),
    quiet(watchText(model)),
    trialNotes(model),
    siteFigures(model),
    section(background(model, agreement)),
  );
}
