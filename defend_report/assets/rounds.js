// A run's rounds: curves, verdicts, and the analysis of a chosen one.

const WORST_FIRST = ["excluded", "struck", "dropped", "invalid", "missing", "empty", "accepted"];

function drawRounds(root, run) {
  const marks = run.rounds.flatMap((round, at) => (round.rolledBack ? [at + 1] : []));
  part(root, "curves").append(...metricCharts(
    Object.entries(run.curves).map(([split, curves], at) => (
      { label: `${split} images`, kind: at ? "faint" : "series0", points: byRound(curves) })),
    { marks, metrics: run.metrics }));

  const members = run.rounds.map(() => []);
  for (const vehicle of run.vehicles) {
    for (const turn of vehicle.turns) members[turn.round - 1].push({ vehicle, turn });
  }
  const slider = root.querySelector(".slider input");
  const showVerdicts = pagedList(part(root, "round-verdicts"), (shown) => table(
    "turns", ["Vehicle", "Verdict", "Rating", "Reason and evidence"],
    shown.map(({ vehicle, turn }) => (
      [[recordLink(vehicle), roleNote(vehicle)], ...verdictCells(run, turn)]))));
  const choose = (number) => {
    slider.value = root.querySelector(".slider output").value = number;
    const round = run.rounds[number - 1];
    showVerdicts(members[number - 1].toSorted((a, b) => (
      WORST_FIRST.indexOf(a.turn.status) - WORST_FIRST.indexOf(b.turn.status))));
    part(root, "round").replaceChildren(
      html("p", {}, roundStory(run, round)),
      html("div", { class: "halves" },
        magnitudeChart(run, round), clusterChart(members[number - 1])),
      factList(scalars(round.analysis)),
      ...(round.analysis.attacked ?? []).map(({ pair: [source, target], ...finding }) => factList([
        [finding.certain === false ? "attack probable:" : "attack found:", `${run.classes[source]} as ${run.classes[target]}`],
        ...scalars(finding).filter(([name]) => name !== "certain"),
      ])));
  };
  slider.addEventListener("input", () => choose(+slider.value));
  part(root, "verdicts").append(...verdictChart(run.rounds, (number) => {
    choose(number);
    slider.scrollIntoView({ block: "start" });
  }));
  const first = (status) => run.rounds.findIndex(({ verdicts }) => verdicts[status]) + 1;
  choose(first("excluded") || first("struck") || first("dropped") || run.rounds.length);
}

const tally = (verdicts) => Object.entries(STATUSES)
  .filter(([status]) => verdicts[status])
  .map(([status, text]) => `${verdicts[status].toLocaleString("en")} ${text}`)
  .join(", ");

const scalars = (values) => Object.entries(values).filter(([, value]) => typeof value !== "object");

function roundStory(run, round) {
  const pairs = round.pairs.map(([s, t]) => `${run.classes[s]} labelled as ${run.classes[t]}`);
  const repaired = round.analysis.repaired ?? [];
  const listing = (names) => (names.length > 6 ? `${names.length} vehicles` : names.join(", "));
  return [
    `Updates: ${tally(round.verdicts)}.`,
    pairs.length ? `Suspected: ${pairs.join("; ")}.` : "No pair was suspected.",
    round.rolledBack ? "The new model did worse on the validation images, and was rolled back, so none of these updates got in." : "",
    repaired.length ? `Earlier updates of ${listing(repaired)} were taken out of the model.` : "",
  ].join(" ");
}

function verdictChart(rounds, choose) {
  const title = "Verdicts by round";
  const sizes = rounds.map(({ verdicts }) => Object.values(verdicts).reduce((a, b) => a + b, 0));
  const { chart, toX, toY } = axes({
    title, width: Math.min(1060, innerWidth), height: 160, yLeast: 1,
    x: [0.5, rounds.length + 0.5], y: [0, Math.max(1, extent(sizes)[1])],
  });
  // What went wrong stands on the axis, where heights are easy to compare.
  rounds.forEach(({ verdicts }, at) => {
    let below = 0;
    chart.append(svg("g", { class: "pick", onclick: () => choose(at + 1) },
      svg("title", {}, `Round ${at + 1}: ${tally(verdicts)}`),
      WORST_FIRST.filter((status) => verdicts[status]).map((status) => {
        const [from, to] = [toY(below), toY((below += verdicts[status]))];
        const [x, width] = [toX(at + 0.58), toX(0.84) - toX(0)];
        return svg("rect", { class: `bar ${status}`, x, width, y: to, height: from - to });
      })));
  });
  const seen = Object.entries(STATUSES).filter(([status]) => rounds.some((r) => r.verdicts[status]));
  return [figure(title, chart), legend(seen)];
}

function magnitudeChart(run, round) {
  const title = "How much each output neuron changed";
  const sizes = round.analysis.magnitudes;
  if (!sizes) return null;
  const roles = new Map(round.pairs.flatMap(([s, t]) => [[s, "source"], [t, "target"]]));
  const largest = extent(sizes.filter(Number.isFinite))[1] || 1;
  const shown = sizes.map((size, at) => ({ size, at }))
    .sort((a, b) => roles.has(b.at) - roles.has(a.at) || b.size - a.size).slice(0, 12)
    .sort((a, b) => b.size - a.size);
  return figure(title,
    html("div", { class: "bars" }, shown.map(({ size, at }) => [
      html("span", {}, run.classes[at], roles.has(at) && html("small", {}, ` ${roles.get(at)}`)),
      html("i", { class: roles.has(at) ? "series1" : "faint", style: `--share: ${size / largest}` }),
      html("small", {}, String(size)),
    ])),
    legend([["series1", "suspected pair"], ["faint", "other classes"]].slice(0, 1 + (sizes.length > roles.size))),
    html("p", { class: "note" },
      "Relabelling pulls the neurons of its two classes in opposite directions.",
      sizes.length > shown.length && ` Showing ${shown.length} of ${sizes.length}.`));
}

function clusterChart(members) {
  const title = "The updates, as the defence saw them";
  const placed = members.filter(({ turn: { evidence } }) => [evidence.x, evidence.y].every(Number.isFinite));
  if (!placed.length) return null;
  const padded = (key) => {
    const [low, high] = extent(placed.map(({ turn }) => turn.evidence[key]));
    const margin = (high - low) * 0.08 || 1;
    return [low - margin, high + margin];
  };
  const { chart, toX, toY } = axes({
    title, width: 520, height: 300, x: padded("x"), y: padded("y"), xLeast: 0,
  });
  const r = placed.length > 200 ? 2.5 : 5.5;
  for (const { vehicle, turn } of placed) {
    const [cx, cy] = [toX(turn.evidence.x), toY(turn.evidence.y)];
    // The table under the chart has the same links, for the keyboard.
    chart.append(svg("a", { href: vehicle.link, tabindex: -1 },
      vehicle.role === "attacker" && svg("circle", { class: "ring", cx, cy, r: 2 * r }),
      mark(turn.status, cx, cy, r, `${vehicle.name}, ${STATUSES[turn.status]}: ${turn.reason}`)));
  }
  const keys = Object.entries(STATUSES).filter(([s]) => placed.some(({ turn }) => turn.status === s));
  if (placed.some(({ vehicle }) => vehicle.role === "attacker")) keys.push(["ring", "true attacker"]);
  return figure(title, chart, legend(keys),
    html("p", { class: "note" }, "Each mark is one vehicle's update. Click it for the vehicle's record."));
}
