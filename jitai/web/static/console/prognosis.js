// Fetches the explanation for the sliders' predictor values, and draws its guaranteed ranges.
const form = document.getElementById("sliders");
const explanation = document.getElementById("explanation");
const sliderElements = new Map(
  [...form.querySelectorAll(".slider")].map((sliderElement) => [
    sliderElement.dataset.name,
    sliderElement,
  ]),
);
let predictorValues = JSON.parse(form.dataset.predictorValues);
let renderedQuery = buildQuery();
let isFetching = false;

/** Return the query string that sets each predictor to its current value. */
function buildQuery() {
  const parameters = Object.entries(predictorValues).map(([name, value]) => [
    "set",
    `${name}=${value ?? ""}`,
  ]);
  return new URLSearchParams(parameters).toString();
}

/** Fetch and render the explanation. Calls during a request are coalesced into one more request. */
async function refreshExplanation() {
  const requestedQuery = buildQuery();
  if (isFetching || requestedQuery === renderedQuery) return;
  isFetching = true;
  try {
    const response = await fetch(`${form.dataset.explanationUrl}?${requestedQuery}`, {
      redirect: "error",
    });
    if (!response.ok) throw new Error(response.statusText);
    explanation.innerHTML = await response.text();
    renderSliders();
  } catch {
    explanation.textContent = "The prediction couldn't be fetched. Reload the page to try again.";
  }
  [renderedQuery, isFetching] = [requestedQuery, false];
  refreshExplanation();
}

/** Update each slider's text and guaranteed range from the rendered explanation. */
function renderSliders() {
  for (const slider of JSON.parse(explanation.querySelector("[data-sliders]").dataset.sliders)) {
    const sliderElement = sliderElements.get(slider.name);
    sliderElement.querySelector("output").value = formatSliderValue(slider);
    sliderElement.querySelector("input").ariaValueText = formatSliderValue(slider);
    if (slider.z === null) highlightLabels(sliderElement, slider.within?.[2] ?? []);
    else renderRangeBand(sliderElement, slider.within);
  }
}

/** Format a predictor's value, z-score (null if categorical) and contribution. */
function formatSliderValue({ value, z: zScore, imputed: isImputed, term: contribution }) {
  const formatSigned = (number, maximumFractionDigits) =>
    number.toLocaleString("en", { signDisplay: "exceptZero", maximumFractionDigits });
  const parts = zScore === null ? [value] : [+value.toPrecision(3), `z ${formatSigned(zScore, 1)}`];
  if (isImputed) parts.push(zScore === null ? "missing" : "missing, filled in");
  if (contribution !== null) parts.push(`adds ${formatSigned(contribution, 2)}`);
  return parts.join(" · ");
}

/** Highlight the categories for which the prediction is guaranteed to hold. */
function highlightLabels(sliderElement, guaranteedLabels) {
  const labels = JSON.parse(sliderElement.dataset.labels);
  sliderElement.querySelectorAll(".ticks span").forEach((tick, index) => {
    tick.classList.toggle("in-range", guaranteedLabels.includes(labels[index]));
  });
}

/** Position the band over `range`, whose null bounds are open, or hide it if there is no range. */
function renderRangeBand(sliderElement, range) {
  const band = sliderElement.querySelector(".range-band");
  const { min, max } = sliderElement.querySelector("input");
  const toPercent = (value) => Math.min(100, Math.max(0, (100 * (value - min)) / (max - min)));
  band.hidden = !range;
  band.style.left = `${toPercent(range?.[0] ?? min)}%`;
  band.style.right = `${100 - toPercent(range?.[1] ?? max)}%`;
}

form.addEventListener("input", ({ target }) => {
  const { name, labels } = target.closest(".slider").dataset;
  predictorValues[name] = JSON.parse(labels)[target.value] ?? target.valueAsNumber;
  refreshExplanation();
});
form.addEventListener("reset", () => {
  predictorValues = JSON.parse(form.dataset.predictorValues);
  refreshExplanation();
});
renderSliders();
