// Renders the Plotly figure in each `data-chart` attribute. The charts macro loads Plotly.
for (const element of document.querySelectorAll("[data-chart]")) {
  const { data, layout } = JSON.parse(element.dataset.chart);
  Plotly.newPlot(element, data, layout, { displayModeBar: false, responsive: true });
}
