// Unpacks the numbers, draws each part of the page, and shows what the address asks for.

async function unpack(text) {
  const packed = atob(text);
  const bytes = new Uint8Array(packed.length).map((_, at) => packed.charCodeAt(at));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

function drawRun(root, run) {
  for (const vehicle of run.vehicles) {
    vehicle.turns = vehicle.turns.map(([round, status, rating, reason, evidence]) => (
      { round, status, rating, reason, evidence }));
  }
  if (!run.rounds.length) return;
  drawRounds(root, run);
  drawVehicles(root, run);
}

const payload = await unpack(document.getElementById("payload").textContent);
const overview = document.getElementById("overview");
const articles = document.querySelectorAll(".run");
const records = document.querySelectorAll(".record");
const tabs = [...document.querySelectorAll("nav button")];
const pageTitle = document.title;
let origin = null; // the link that led to the record on show

function openRun(chosen) {
  tabs.forEach((tab, at) => {
    tab.ariaPressed = tab === chosen;
    articles[at].hidden = tab !== chosen;
  });
}

/** A vehicle's link shows its record alone, which is then all that prints. */
function followAddress() {
  const at = payload.runs.findIndex((run) => run.vehicles.some(({ link }) => link === location.hash));
  if (at >= 0 && !overview.hidden) origin = document.activeElement;
  overview.hidden = at >= 0;
  records.forEach((record, number) => { record.hidden = number !== at; });
  document.title = pageTitle;
  if (at < 0) return origin?.focus();
  const vehicle = payload.runs[at].vehicles.find(({ link }) => link === location.hash);
  drawRecord(records[at], payload.runs[at], vehicle);
  document.title = `Vehicle ${vehicle.name} · ${pageTitle}`;
  openRun(tabs[at]);
  scrollTo(0, 0);
  part(records[at], "name").focus();
}

document.querySelectorAll(".case").forEach((root, at) => drawCase(root, payload.cases[at]));
articles.forEach((root, at) => drawRun(root, payload.runs[at]));
for (const tab of tabs) tab.addEventListener("click", () => openRun(tab));
for (const button of document.querySelectorAll(".print")) button.addEventListener("click", () => print());
openRun(tabs.find((tab) => tab.ariaPressed === "true"));
addEventListener("hashchange", followAddress);
followAddress();
document.body.dataset.drawn = "";
