// Parses a number with a decimal point or comma, by the rules of protocol/numbers.py.
const DECIMAL_PATTERN = /^[+-]?(\d+([.,]\d*)?|[.,]\d+)(e[+-]?\d+)?$/i;
const THOUSANDS_SEPARATOR_PATTERN = /^[+-]?[1-9]\d{0,2}([., ]\d{3})+([.,]\d*)?$/;

/** Return `{ value }` if `field` holds a valid number, and `{ errorKey }` otherwise. */
export function parseNumber(field) {
  const text = field.value.trim();
  const { min, max, step, threeDecimals } = field.dataset;
  const isDecimal = DECIMAL_PATTERN.test(text);
  const value = Number(text.replace(",", "."));
  if (THOUSANDS_SEPARATOR_PATTERN.test(text) && !(isDecimal && threeDecimals !== undefined)) {
    return { errorKey: "ambiguous" };
  }
  if (!isDecimal) return { errorKey: "invalid" };
  if (value < min) return { errorKey: "min" };
  if (value > max) return { errorKey: "max" };
  const stepCount = (value - (min ?? 0)) / step;
  return Math.abs(stepCount - Math.round(stepCount)) >= 1e-6 ? { errorKey: "step" } : { value };
}
