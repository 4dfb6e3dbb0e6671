// The frame of a plot. It is drawn at its real size, so that text and marks stay large enough on a phone.

const INSET = 16; // between an axis's ends and the frame, so that marks at the ends are whole

// `share` turns a value into its place along either axis, from 0 to 1.
function plotFrame(holder, { ticks, share, tickText, xTitle, yTitle, tallest }) {
  const width = Math.max(holder.clientWidth, 280);
  const height = Math.min(width + 10, tallest);
  const box = { left: 54, right: width - 4, top: 4, bottom: height - 44 };
  const x = (value) => box.left + INSET + share(value) * (box.right - box.left - 2 * INSET);
  const y = (value) => box.bottom - INSET - share(value) * (box.bottom - box.top - 2 * INSET);

  const axes = shape("g", { class: "axes", "aria-hidden": "true" });
  for (const tick of ticks) {
    axes.append(
      shape("path", { d: `M${x(tick)} ${box.top}V${box.bottom}M${box.left} ${y(tick)}H${box.right}` }),
      shape("text", { x: x(tick), y: box.bottom + 16 }, tickText(tick)),
      shape("text", { x: box.left - 4, y: y(tick) + 4, class: "left" }, tickText(tick)),
    );
  }
  axes.append(
    shape("text", { x: (box.left + box.right) / 2, y: height - 6 }, xTitle),
    shape("text", { transform: `translate(11 ${(box.top + box.bottom) / 2}) rotate(-90)` }, yTitle),
  );
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}`, "aria-label": `${yTitle} against ${xTitle}` }, axes);
  holder.replaceChildren(svg);
  return { svg, box, x, y };
}
