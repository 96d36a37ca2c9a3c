// Unpacks the numbers, and draws each part of the page.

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
  if (run.rounds.length) drawRounds(root, run, drawVehicles(root, run));
}

const payload = await unpack(document.getElementById("payload").textContent);
const articles = document.querySelectorAll(".run");
const tabs = [...document.querySelectorAll("nav button")];

function openRun(chosen) {
  tabs.forEach((tab, at) => {
    tab.ariaPressed = tab === chosen;
    articles[at].hidden = tab !== chosen;
  });
}

document.querySelectorAll(".case").forEach((root, at) => drawCase(root, payload.cases[at]));
articles.forEach((root, at) => drawRun(root, payload.runs[at]));
for (const tab of tabs) tab.addEventListener("click", () => openRun(tab));
openRun(tabs.find((tab) => tab.ariaPressed === "true"));
document.body.dataset.drawn = "";
