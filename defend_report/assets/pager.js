// Long lists, of which only one page is in the document.

const PAGE = 15;

/** Returns a function that shows `items` in `root`, with `draw` making the rows of one page. */
function pagedList(root, draw) {
  let items = [];
  let start = 0;
  const rows = html("div");
  const place = html("span", { role: "status" });
  // The buttons stay, and are never `disabled`, since either would take the focus from them.
  const buttons = [["Previous", -PAGE], ["Next", PAGE]].map(([text, step]) => {
    const button = html("button", { onclick: () => exists(start + step) && show(start + step) }, text);
    return { button, step };
  });
  const exists = (at) => at >= 0 && at < items.length;
  function show(from) {
    start = from;
    const shown = items.slice(start, start + PAGE);
    rows.replaceChildren(...(shown.length ? [draw(shown)] : []));
    place.textContent = shown.length
      ? `${start + 1} to ${start + shown.length} of ${items.length.toLocaleString("en")}`
      : "No vehicle matches.";
    for (const { button, step } of buttons) {
      button.ariaDisabled = !exists(start + step);
      button.hidden = items.length <= PAGE;
    }
  }
  root.append(rows, html("p", { class: "pager" }, place, buttons.map(({ button }) => button)));
  return (all) => {
    items = all;
    show(0);
  };
}
