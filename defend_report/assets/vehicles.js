// The list of vehicles. Only one page of it is in the document, however large the fleet.

const PAGE = 15;
const FILTERS = {
  "All vehicles": () => true,
  "Excluded": (v) => v.standing === "excluded",
  "Struck, not excluded": (v) => v.standing === "struck",
  "Reinstated": (v) => v.standing === "reinstated",
  "Honest, but excluded": (v) => v.role === "honest" && v.standing === "excluded",
  "Attackers, not excluded": (v) => v.role === "attacker" && v.standing !== "excluded",
};

/** Draws the list, and returns a function that opens one vehicle's record. */
function drawVehicles(root, run) {
  const [select, search] = root.querySelectorAll(".filters > *");
  for (const [name, test] of Object.entries(FILTERS)) {
    const count = run.vehicles.filter(test).length;
    if (count) select.append(html("option", { value: name }, `${name} (${count.toLocaleString("en")})`));
  }
  const show = (start, opened) => {
    const wanted = search.value.trim().toLowerCase();
    const found = run.vehicles.filter(FILTERS[select.value])
      .filter(({ name }) => name.toLowerCase().includes(wanted));
    if (opened) start = PAGE * Math.floor(found.indexOf(opened) / PAGE);
    const shown = found.slice(start, start + PAGE);
    const turn = (text, to) => html("button",
      { disabled: to < 0 || to >= found.length, onclick: () => show(to) }, text);
    part(root, "vehicles").replaceChildren(
      html("div", { class: "vehicle-columns" },
        ["Vehicle", "Standing", "Rating by round", "Last", "Record"].map((t) => html("span", {}, t))),
      ...shown.map((vehicle) => vehicleRow(vehicle, run.rounds.length, vehicle === opened)),
      html("p", { class: "pager" },
        shown.length
          ? `${start + 1} to ${start + shown.length} of ${found.length.toLocaleString("en")}`
          : "No vehicle matches.",
        found.length > PAGE && [turn("Previous", start - PAGE), turn("Next", start + PAGE)]));
  };
  for (const control of [select, search]) control.addEventListener("input", () => show(0));
  show(0);
  return (vehicle) => {
    [select.selectedIndex, search.value] = [0, ""];
    show(0, vehicle);
    root.querySelector(".vehicle[open]").scrollIntoView({ block: "center" });
  };
}

function vehicleRow(vehicle, rounds, open) {
  const row = html("details", { class: "vehicle", open },
    html("summary", {},
      html("span", { class: "name", title: vehicle.name },
        vehicle.name, vehicle.role && html("small", {}, vehicle.role)),
      html("span", {}, html("span", { class: `badge ${vehicle.standing}` }, vehicle.standing)),
      ratingChart(vehicle, rounds),
      html("span", {}, vehicle.rating?.toFixed(2) ?? "-"),
      html("span", { class: "story" }, vehicle.story)));
  row.addEventListener("toggle", () => row.append(verdictTable(vehicle)), { once: true });
  return row;
}

function ratingChart(vehicle, rounds) {
  const toX = (round) => 4 + (192 * (round - 1)) / Math.max(1, rounds - 1);
  const toY = (rating) => 36 - 32 * rating;
  let rating = null;
  const steps = [];
  const dots = vehicle.turns.map((turn) => {
    rating = turn.rating ?? rating;
    const [cx, cy] = [toX(turn.round), toY(rating ?? 0.5)];
    if (rating != null) steps.push(steps.length ? `H${cx}V${cy}` : `M${cx} ${cy}`);
    return svg("circle", { class: `dot ${turn.status}`, cx, cy, r: 2.8 },
      svg("title", {}, `Round ${turn.round}: ${STATUSES[turn.status]}, rating ${rating ?? "none"}`));
  });
  return svg("svg", { viewBox: "0 0 200 40", role: "img", "aria-label": "Rating by round" },
    [0, 1].map((level) => svg("path", { class: "grid", d: `M0 ${toY(level)}H200` })),
    svg("path", { class: "line faint", d: steps.join("") }), dots);
}

function verdictTable(vehicle) {
  const head = ["Round", "Verdict", "Rating", "Reason and evidence"];
  return html("div", { class: "scroll" }, html("table", { class: "turns" },
    html("tr", {}, head.map((text) => html("th", {}, text))),
    vehicle.turns.map(({ round, status, rating, reason, evidence: { x, y, ...evidence } }) =>
      html("tr", {},
        html("td", {}, String(round)),
        html("td", {}, html("span", { class: `badge ${status}` }, STATUSES[status])),
        html("td", {}, rating?.toFixed(2) ?? "-"),
        html("td", {}, reason, factList(Object.entries(evidence)))))));
}
