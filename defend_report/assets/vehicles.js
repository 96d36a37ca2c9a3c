// A run's vehicles: the list, the printed exclusions, and one vehicle's record.

const FILTERS = {
  "All vehicles": () => true,
  "Excluded": (v) => v.standing === "excluded",
  "Often dropped": (v) => v.oftenDropped,
  "Struck, not excluded": (v) => v.standing === "struck",
  "Reinstated": (v) => v.standing === "reinstated",
  "Revoked by hand": (v) => v.standing === "revoked",
  "Retired": (v) => v.standing === "retired",
  "Honest, but excluded": (v) => v.role === "honest" && v.standing === "excluded",
  "Attackers, not excluded": (v) => v.role === "attacker" && v.standing !== "excluded",
};

const recordLink = (vehicle) => html("a", { class: "name", href: vehicle.link }, vehicle.short);
const ratingText = (rating) => rating?.toFixed(2) ?? "-";
const roleNote = (vehicle) => vehicle.role && html("small", {}, ` ${vehicle.role}`);

function drawVehicles(root, run) {
  const [select, search] = root.querySelectorAll(".filters > *");
  for (const [name, test] of Object.entries(FILTERS)) {
    const count = run.vehicles.filter(test).length;
    if (count) select.append(html("option", { value: name }, `${name} (${count.toLocaleString("en")})`));
  }
  const show = pagedList(part(root, "vehicles"), (vehicles) => table(
    "vehicles", ["Vehicle", "Standing", "Rating by round", "Last", "Record"],
    vehicles.map((vehicle) => [
      [recordLink(vehicle), roleNote(vehicle)],
      badge(vehicle.standing),
      ratingChart(vehicle, run.rounds.length),
      ratingText(vehicle.rating),
      html("span", { class: "story" }, vehicle.story),
    ])));
  const filter = () => {
    const wanted = search.value.trim().toLowerCase();
    show(run.vehicles.filter(FILTERS[select.value] ?? (() => true))
      .filter(({ name }) => name.toLowerCase().includes(wanted)));
  };
  for (const control of [select, search]) control.addEventListener("input", filter);
  filter();
  for (const button of root.querySelectorAll("[data-filter]")) {
    button.addEventListener("click", () => {
      [select.value, search.value] = [button.dataset.filter, ""];
      filter();
      select.focus();
    });
  }
  const excluded = run.vehicles.filter(({ standing }) => ["excluded", "revoked", "reinstated"].includes(standing));
  part(root, "exclusions")?.append(table("turns", ["Vehicle", "Record"],
    excluded.map((vehicle) => [[vehicle.name, roleNote(vehicle)], vehicle.story])));
}

function ratingChart(vehicle, rounds) {
  const toX = (round) => 5 + (190 * (round - 1)) / Math.max(1, rounds - 1);
  const toY = (rating) => 35 - 30 * rating;
  let rating = null;
  const steps = [];
  const marks = vehicle.turns.map((turn) => {
    rating = turn.rating ?? rating;
    const [x, y] = [toX(turn.round), toY(rating ?? 0.5)];
    if (rating != null) steps.push(steps.length ? `H${x}V${y}` : `M${x} ${y}`);
    return mark(turn.status, x, y, 2.8, `Round ${turn.round}: ${STATUSES[turn.status]}`);
  });
  return svg("svg", { viewBox: "0 0 200 40", role: "img", "aria-label": "Rating by round" },
    [0, 1].map((level) => svg("path", { class: "grid", d: `M0 ${toY(level)}H200` })),
    svg("path", { class: "line faint", d: steps.join("") }), marks);
}

function verdictCells(run, { round, status, rating, reason, evidence: { x, y, ...evidence } }) {
  const undone = status === "accepted" && run.rounds[round - 1].rolledBack;
  return [
    [badge(status), undone && html("small", {}, " rolled back")],
    ratingText(rating),
    [reason, factList(Object.entries(evidence))],
  ];
}

function drawRecord(root, run, vehicle) {
  part(root, "name").replaceChildren(`Vehicle ${vehicle.name}`);
  part(root, "story").replaceChildren(badge(vehicle.standing), " ", vehicle.story, roleNote(vehicle) ?? "");
  part(root, "turns").replaceChildren(table(
    "turns", ["Round", "Ended (UTC)", "Verdict", "Rating", "Reason and evidence"],
    vehicle.turns.map((turn) => (
      [String(turn.round), run.rounds[turn.round - 1].time, ...verdictCells(run, turn)]))));
}
