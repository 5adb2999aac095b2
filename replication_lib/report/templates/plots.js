function showPlot(figure, {data, layout}) {
  const plot = figure.querySelector(".plot"), button = figure.querySelector("button");
  // Under a finger, dragging must scroll the page and not zoom the plot.
  const drag = matchMedia("(pointer: coarse)").matches ? {dragmode: false} : {};
  plot.style.height = `${layout.height ?? 450}px`;
  Plotly.newPlot(plot, data, {...layout, ...drag}, {...PLOT_CONFIG, displayModeBar: false});
  button.onclick = () => {
    const title = plot.querySelector(".gtitle")?.textContent ?? "";
    const filename = title.toLowerCase().match(/[\p{L}\p{N}]+/gu)?.join("-") ?? "plot";
    Plotly.downloadImage(plot, {format: "svg", filename, width: null, height: null});
  };
}
