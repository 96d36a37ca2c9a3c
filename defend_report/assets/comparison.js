// The charts under the table of one case of a comparison.

const COLOURS = 8;

function drawCase(root, { groups, byShare }) {
  const boxes = [...root.querySelectorAll("input[type=checkbox]")];
  const colour = (at) => `series${at % COLOURS}${Math.floor(at / COLOURS) % 2 ? " dashed" : ""}`;
  const draw = () => part(root, "curves").replaceChildren(...metricCharts(
    groups.map(({ curves }, at) => ({ label: boxes[at].value, points: byRound(curves) }))
      .filter((_, at) => boxes[at].checked)
      .map((line, at) => ({ ...line, kind: colour(at) }))));
  boxes.forEach((box, at) => {
    box.checked = groups[at].drawn;
    box.addEventListener("input", draw);
  });
  draw();
  if (!byShare.length) return;
  part(root, "shares").append(...metricCharts(
    byShare.map(([label, points], at) => ({
      label,
      kind: colour(at),
      points: (key) => points.map((point) => [point.share, point[key]]),
    })),
    { xName: "Share of attackers", xText: wholePercent, xLeast: 0.01 }));
}
