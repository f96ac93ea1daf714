// The results of the methods evaluate and log_prob.
import { Facts, Table } from "../base/controls.js";
import { FINE, interval, rounded } from "../base/numbers.js";
import { html } from "../base/html.js";
import { Loaded } from "../base/remote.js";
import { useSummary } from "./summary.js";

const HIGH_PARETO_K = 0.7;
const SCHEMES = { random: "rows", group: "whole groups", time: "later times" };

export const rSquared = ({ mean, lower, upper }) =>
  `${rounded(mean, FINE)} (95% interval ${interval(lower, upper, FINE)})`;

function measures(found) {
  const has = (name) => typeof found[name] === "number";
  const elpd = (name) => `${found[name].toFixed(1)}, with a standard error of ${rounded(found[`${name}_se`], 10)}`;
  const loss = (name, text) => has(name) && [text, found[name].toFixed(3)];
  return [
    ["Observations", found.observations.toLocaleString("en")],
    has("elpd_kfold") && [
      `Score when ${SCHEMES[found.scheme ?? "random"]} are left out in folds (elpd)`,
      elpd("elpd_kfold"),
    ],
    has("elpd_loo") && ["Score when each row is left out (elpd)", elpd("elpd_loo")],
    has("p_loo") && ["Effective number of parameters", found.p_loo.toFixed(1)],
    found.pareto_k && [
      "Rows too influential to leave out reliably",
      found.pareto_k.filter((k) => k > HIGH_PARETO_K).length,
    ],
    found.r_squared && ["Share of the variation explained (R²)", rSquared(found.r_squared)],
    loss("test_loss", "Loss on held-out data"),
    loss("training_loss", "Loss on the fitted data"),
    loss("cv_loss", "Cross-validated loss"),
    loss("waic_loss", "WAIC loss"),
  ];
}

export const Evaluation = ({ work: job }) => html`
  <${Loaded} remote=${useSummary(job)}>
    ${({ evaluation }) => html`
      <${Facts} pairs=${measures(evaluation)} />
      <p class="quiet">A higher score is better, and so is a lower loss. They mean something only <a
        href=${`#${job.fit}/compare`}>beside another fit's</a>.</p>`}
  <//>`;

const DENSITY_COLUMNS = [
  { heading: "Point", cell: (_, place) => place + 1 },
  { heading: "Log density", cell: ({ lp }) => lp },
  {
    heading: "Gradient",
    style: "text",
    cell: ({ gradient }) =>
      Object.entries(gradient)
        .map((pair) => pair.join(": "))
        .join("; "),
  },
];

export const Densities = ({ work: job }) =>
  html`
    <${Loaded} remote=${useSummary(job)}>
      ${({ log_prob }) => html`<${Table} label="Densities" columns=${DENSITY_COLUMNS} rows=${log_prob} />`}<//>`;
