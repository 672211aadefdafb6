// Scores one row, and shows each value's contribution to the score.

import { ask } from "./api.js";
import { cellsOf } from "./fields.js";
import { keepingUp } from "./forms.js";
import { listItem } from "./messages.js";
import { whatIf } from "./what_if.js";
import { markedTexts } from "./words.js";

const MAX_REASONS = 10;
const LONG_VALUE = /^(.{40}).{2,}$/su;
const COVERAGE = 0.9;
const TO_PROBABILITY = { log_odds: (score) => 1 / (1 + Math.exp(-score)), probability: (score) => score };
const DECISION_RULES = {
  highest_probability: "The prediction is the class with the highest chance.",
  class_costs: "The prediction allows for class costs, so it need not be the class with the highest chance.",
};
const WHAT_IF = "That is the threshold that you set, not the model's own.";

const format = (options) => new Intl.NumberFormat("en", options).format;
const percent = format({ style: "percent", minimumFractionDigits: 1 });
const digits = (most) => ({ maximumSignificantDigits: most, maximumFractionDigits: 0, roundingPriority: "morePrecision" });
const rounded = format(digits(4));
const factor = (logarithm) => `×${format(digits(3))(Math.exp(logarithm))}`;
const signed = format({ ...digits(2), signDisplay: "exceptZero" });
const amountOn = (scaleName) => (scaleName === "log_value" ? factor : signed);
const shortened = (value) => String(value).replace(LONG_VALUE, "$1…");

export function tryRow(form) {
  const slot = (name) => form.querySelector(`[data-${name}]`);
  const { exposure } = form.dataset;
  let hasIntervals = form.dataset.task === "regression";

  async function predict(request) {
    if (!hasIntervals) return ask("POST", "/predict", request);
    return ask("POST", "/predict", { ...request, interval: COVERAGE }).catch((refusal) => {
      if (!refusal.code?.includes("interval")) throw refusal;
      hasIntervals = false; // The model has no held-out rows to calibrate on, or too few.
      return predict(request);
    });
  }

  const update = keepingUp(form, async () => {
    const cells = new Map(cellsOf(form));
    const rows = [Object.fromEntries(cells)];
    const request = { model_id: form.dataset.id, rows, explain: true, log: false };
    const { threshold } = whatIf();
    if (threshold) request.threshold = Number(threshold);
    const reply = await predict(request).catch((refusal) => {
      slot("answer").hidden = true;
      refusal.message = refusal.message.replace(/^row 1, /, "");
      throw refusal;
    });
    const warnings = await Promise.all(reply.warnings.map(listItem));
    const [prediction] = reply.predictions;
    const [explanation] = reply.explanations;
    slot("prediction").textContent = reply.classes ? prediction : rounded(prediction);
    slot("certainty").textContent = reply.classes ? certainty(reply) : amounts(reply, exposure);
    slot("rule").textContent = threshold ? WHAT_IF : (DECISION_RULES[reply.decision_rule] ?? "");
    slot("scale").textContent = scale(explanation, reply);
    slot("reasons").replaceChildren(...reasons(slot("reason"), explanation, cells));
    slot("texts").replaceChildren(...markedTexts(slot("text"), explanation.words, cells, amountOn(explanation.scale)));
    slot("warnings").replaceChildren(...warnings);
    slot("warnings").parentElement.hidden = !reply.warnings.length;
    slot("answer").hidden = false;
  });

  form.addEventListener("change", update);
  form.addEventListener("submit", () => slot("prediction").scrollIntoView({ block: "nearest" }));
  if ("filled" in form.dataset) update();
}

function amounts({ rates, lower, upper }, exposure) {
  const range = lower && `The actual value lies from ${rounded(lower[0])} to ${rounded(upper[0])}, in about 9 of 10 cases.`;
  const rate = rates && `The rate is ${rounded(rates[0])} for each unit of “${exposure}”.`;
  return [range, rate].filter(Boolean).join(" ");
}

function certainty({ classes, probabilities, positive_class: positive, scores, threshold }) {
  if (scores && threshold !== null) {
    return `The chance of “${positive}” is ${percent(scores[0])}. A row is flagged from ${percent(threshold)} up.`;
  }
  const ranked = classes.map((label, at) => [label, probabilities[0][at]]).sort((a, b) => b[1] - a[1]);
  return ranked.slice(0, 4).map(([label, chance]) => `${label} ${percent(chance)}`).join(" · ");
}

function scale({ class: label, scale: name, baseline, output }, { classes, probabilities, rates }) {
  const fromTo = (shown) => `from ${shown(baseline)} for an average row to ${shown(output)}`;
  if (label === null) {
    const subject = rates ? "rate" : "prediction";
    // The mean of the logarithms gives a geometric mean, which is below the average.
    if (name === "log_value") return `Each value multiplies the ${subject} by its factor, from ${rounded(Math.exp(baseline))} for a typical row to ${rounded(Math.exp(output))}.`;
    if (name !== "value") return `Each value raises or lowers the ${name.replace("_", " ")} of the ${subject}, ${fromTo(rounded)}.`;
    return `Each value raises or lowers the ${subject}, ${fromTo(rounded)}.`;
  }
  const sides = `Values to the right speak for “${label}”, and those to the left against.`;
  if (!TO_PROBABILITY[name]) return `${sides} Together they move its raw score ${fromTo(rounded)}.`;
  // Contributions explain the uncalibrated score. Shown as a probability, it would contradict the one above.
  const isCalibrated = Math.abs(TO_PROBABILITY[name](output) - probabilities[0][classes.indexOf(label)]) > 1e-5;
  if (isCalibrated) return `${sides} The bars show each value's part in the raw score, which is then calibrated to give the chance above.`;
  const unit = name === "log_odds" ? " The contributions are in log-odds." : "";
  return `${sides} Together they move its chance ${fromTo((score) => percent(TO_PROBABILITY[name](score)))}.${unit}`;
}

function reasons(template, { contributions, scale: scaleName }, cells) {
  const ranked = Object.entries(contributions)
    .map(([name, contribution]) => ({ name, contribution, value: cells.get(name) ?? "Not known" }))
    .sort((a, b) => Math.abs(b.contribution) - Math.abs(a.contribution));
  if (ranked.length > MAX_REASONS + 1) {
    const rest = ranked.splice(MAX_REASONS);
    const contribution = rest.reduce((sum, each) => sum + each.contribution, 0);
    ranked.push({ name: `${rest.length} other columns`, contribution, value: "" });
  }
  const largest = Math.max(...ranked.map(({ contribution }) => Math.abs(contribution))) || 1;
  return ranked.map(({ name, contribution, value }) => {
    const row = template.content.cloneNode(true);
    const [bar, width] = [row.querySelector("rect"), (50 * Math.abs(contribution)) / largest];
    row.querySelector("bdi").textContent = name;
    row.querySelector(".hint").textContent = shortened(value);
    row.querySelector(".numeric").textContent = amountOn(scaleName)(contribution);
    bar.setAttribute("class", contribution > 0 ? "raises" : "lowers");
    bar.setAttribute("x", `${contribution > 0 ? 50 : 50 - width}%`);
    bar.setAttribute("width", `${width}%`);
    return row;
  });
}
