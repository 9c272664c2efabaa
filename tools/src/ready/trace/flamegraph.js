// A click on a frame widens it to the whole graph, and one on the bottom frame goes back.
const frames = [...document.querySelectorAll("svg.frame")].map((element) => ({
  element,
  left: parseFloat(element.getAttribute("x")),
  width: parseFloat(element.getAttribute("width")),
}));
for (const chosen of frames) {
  chosen.element.addEventListener("click", () => {
    const scale = 100 / chosen.width;
    for (const { element, left, width } of frames) {
      const from = Math.max(0, (left - chosen.left) * scale);
      const to = Math.min(100, (left + width - chosen.left) * scale);
      element.style.display = to - from > 0.01 ? "" : "none";
      element.setAttribute("x", from + "%");
      element.setAttribute("width", Math.max(0, to - from) + "%");
    }
  });
}
