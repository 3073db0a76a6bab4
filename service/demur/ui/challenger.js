// How the version in the shadow compares with the live one.

const BETTER = {
  shadow: "The challenger is better.",
  live: "The live version is better.",
  unclear: "No winner so far.",
};

const signed = (value, text) => (value > 0 ? `+${text}` : text);

function differenceText(challenge, value) {
  if (challenge.is_share) return `${signed(value, (100 * value).toFixed(1))} points`;
  return signed(value, number(value, 3));
}

function intervalText(challenge, { difference, interval }) {
  if (difference == null) return "not known yet";
  const text = differenceText(challenge, difference);
  if (!interval) return text;
  const [low, high] = interval.map((end) => differenceText(challenge, end));
  return `${text}, from ${low} to ${high}`;
}

function contenderLine(challenge, role, name) {
  const { version, value, total, trials, acted_on: actedOn, acted_rightly: rightly } = challenge[role];
  let measured = "none yet";
  if (value != null && challenge.is_share) {
    measured = `${percent(value)} (${count(total)} of ${count(trials)})`;
  } else if (value != null) {
    measured = `${number(value, 3)} (${number(total)} in all)`;
  }
  const work = percent(actedOn) + (challenge.is_share ? `, and ${percent(rightly)} rightly` : "");
  return [`${name}, version ${version}`, measured, work];
}

function comparedFigures(challenge) {
  const { model, title, subgroups } = challenge;
  const subgroupLine = (subgroup) => [
    subgroup.name,
    intervalText(challenge, subgroup),
    BETTER[subgroup.better],
  ];
  return [
    table(
      `The two versions of ${model}`,
      ["Version", title[0].toUpperCase() + title.slice(1), "Rows acted on"],
      [contenderLine(challenge, "live", "Live"), contenderLine(challenge, "shadow", "Challenger")],
    ),
    el("p", {}, `The challenger less the live version: ${intervalText(challenge, challenge)}.`),
    challenge.notes.map((note) => el("p", {}, note)),
    subgroups.length > 0 &&
      fold(
        "By subgroup",
        model,
        table(
          `The two versions of ${model} by subgroup`,
          ["Subgroup", "The challenger less the live version", "So far"],
          subgroups.map(subgroupLine),
        ),
      ),
    quiet(
      `${count(challenge.rows_compared)} of ${count(challenge.rows)} rows had an outcome at ` +
        `${moment(challenge.as_of)}, and the versions differ on ` +
        `${count(challenge.rows_differing)} of those. You may look every day: the chance of ` +
        "ever being shown a false winner stays at 5%.",
    ),
  ];
}

function challengerPanel({ challenge }) {
  if (!challenge) return null;
  const { model, shadow_version: version, better, rows_behind: behind } = challenge;
  return [
    heading(`A challenger: version ${version}, in the shadow since ${moment(challenge.began_at)}`),
    el("p", {}, el("strong", {}, BETTER[better]), ` ${challenge.why}`),
    challenge.rows_compared > 0 && comparedFigures(challenge),
    behind > 0 && quiet(`The challenger has yet to answer the last ${count(behind)} rows.`),
    better === "shadow" &&
      quiet("To make it live, run ", el("code", {}, `demur promote models/${model}/${version}`)),
  ];
}
