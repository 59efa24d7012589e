// Synchronises each tier's threshold controls, and fetches the preview for the form's values.
const form = document.getElementById("editor");
const preview = document.getElementById("preview");
const histogram = document.getElementById("risk-histogram");
const tiers = [...form.querySelectorAll("fieldset")].map((fieldset) => ({
  fieldset,
  name: fieldset.querySelector("[name=tier]").value,
  modeSelect: fieldset.querySelector("[name=mode]"),
  percentInput: fieldset.querySelector("[name=percent]"),
  perWeekInput: fieldset.querySelector("[name=per_week]"),
  slider: fieldset.querySelector("[type=range]"),
}));
const savedQuery = buildQuery();
const savedMetrics = new Map();
let renderedQuery = null;
let isFetching = false;

/** Return the form's threshold fields as a query string. */
function buildQuery() {
  const fields = new URLSearchParams(new FormData(form));
  for (const name of ["csrf", "reason", "_idempotency_key"]) fields.delete(name);
  return fields.toString();
}

/** Make the tier's mode, percentage, slider and budget consistent with `changedControl`, if any. */
function syncTierControls(tier, changedControl) {
  const { studyPercent, studyPerWeek } = tier.fieldset.dataset;
  if (changedControl === tier.slider) tier.percentInput.value = tier.slider.value;
  if (tier.modeSelect.value === "study" && changedControl === tier.modeSelect) {
    tier.percentInput.value = studyPercent;
    tier.perWeekInput.value = studyPerWeek || tier.perWeekInput.value;
  } else if (tier.modeSelect.value === "study" && changedControl) {
    tier.modeSelect.value = studyPerWeek ? "budget" : "fixed";
  }
  tier.slider.value = tier.percentInput.value;
  const hasBudget =
    tier.modeSelect.value === "study" ? studyPerWeek : tier.modeSelect.value === "budget";
  tier.fieldset.classList.toggle("has-budget", Boolean(hasBudget));
}

/** Fetch and render the preview. Calls during a request are coalesced into one more request. */
async function refreshPreview() {
  const requestedQuery = buildQuery();
  const isComplete = tiers.every((tier) => tier.percentInput.value && tier.perWeekInput.value);
  if (isFetching || !isComplete || requestedQuery === renderedQuery) return;
  isFetching = true;
  try {
    const response = await fetch(`${form.dataset.previewUrl}?${requestedQuery}`, {
      redirect: "error",
    });
    if (!response.ok) throw new Error(response.statusText);
    preview.innerHTML = await response.text();
  } catch {
    preview.textContent = "The preview couldn't be fetched. Reload the page to try again.";
  }
  [renderedQuery, isFetching] = [requestedQuery, false];
  appendSavedMetrics();
  renderRiskHistogram();
  const saveButton = document.getElementById("save");
  if (saveButton) saveButton.disabled = Boolean(preview.querySelector("[data-invalid]"));
  refreshPreview();
}

/** Append to each changed metric its value under the saved thresholds. */
function appendSavedMetrics() {
  for (const metric of preview.querySelectorAll("[data-metric]")) {
    if (renderedQuery === savedQuery) savedMetrics.set(metric.dataset.metric, metric.textContent);
    const savedText = savedMetrics.get(metric.dataset.metric);
    if (/\d/.test(savedText) && savedText !== metric.textContent) {
      metric.append(
        Object.assign(document.createElement("small"), { textContent: `now ${savedText}` }),
      );
    }
  }
}

/** Plot the histogram of predicted risks, with a line at each tier's threshold. */
function renderRiskHistogram() {
  const histogramJson = preview.querySelector("[data-risk-counts]")?.dataset.riskCounts;
  histogram.hidden = !histogramJson;
  if (!histogramJson || !window.Plotly) return;
  const { all: totalCounts, before: eventCounts } = JSON.parse(histogramJson);
  const binCenters = totalCounts.map((_, bin) => ((bin + 0.5) * 100) / totalCounts.length);
  const buildBarTrace = (name, y, color) => ({
    type: "bar",
    name,
    x: binCenters,
    y,
    marker: { color },
  });
  const thresholdLines = tiers.map((tier) => ({
    type: "line",
    x0: +tier.percentInput.value,
    x1: +tier.percentInput.value,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: "#176b63", width: 2 },
    label: {
      text: ` ${tier.name}${tier.fieldset.classList.contains("has-budget") ? " floor" : ""}`,
      textposition: "end",
      textangle: 0,
      xanchor: "left",
      yanchor: "top",
    },
  }));
  const otherCounts = totalCounts.map((count, bin) => count - eventCounts[bin]);
  const layout = {
    barmode: "stack",
    bargap: 0.1,
    shapes: thresholdLines,
    margin: { l: 52, r: 20, t: 24, b: 38 },
    font: { family: "system-ui, sans-serif", size: 12, color: "#55635f" },
    legend: { orientation: "h", x: 1, xanchor: "right", y: 1, yanchor: "bottom" },
    xaxis: {
      title: { text: "Predicted risk" },
      range: [0, 100],
      ticksuffix: "%",
      fixedrange: true,
    },
    yaxis: { title: { text: "Check-ins" }, fixedrange: true },
  };
  const data = [
    buildBarTrace("An episode followed", eventCounts, "#d9822b"),
    buildBarTrace("Others", otherCounts, "#c3d0cd"),
  ];
  Plotly.react(histogram, data, layout, { displayModeBar: false, responsive: true });
}

/** Synchronise the controls of all tiers, and refresh the preview. */
function refreshEditor() {
  for (const tier of tiers) syncTierControls(tier);
  refreshPreview();
}

for (const tier of tiers) {
  tier.fieldset.addEventListener("input", (event) => {
    syncTierControls(tier, event.target);
    refreshPreview();
  });
  tier.fieldset.querySelector("[data-suggested-percent]")?.addEventListener("click", (event) => {
    [tier.modeSelect.value, tier.percentInput.value] = [
      "fixed",
      event.target.dataset.suggestedPercent,
    ];
    refreshEditor();
  });
}
form.addEventListener("reset", () => setTimeout(refreshEditor));
window.addEventListener("load", renderRiskHistogram);
refreshEditor();
