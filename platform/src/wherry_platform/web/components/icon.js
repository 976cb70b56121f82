import { shape } from "../dom.js";

const PATHS = {
  home: "M4 11l8-7 8 7v9h-5v-6H9v6H4z",
  datasets: "M4 5h16v14H4zM4 10h16M4 14.5h16M10 5v14",
  jobs: "M4 4v16h16M8 7c1 6 4 9 12 9",
  sweeps: "M4 7h9m4 0h3M4 17h3m4 0h9M13 4.5h4v5h-4zM7 14.5h4v5H7z",
  models: "M12 3l8 4.5v9L12 21l-8-4.5v-9zM4 7.5l8 4.5 8-4.5M12 12v9",
  deployments: "M4 4h16v7H4zM4 13h16v7H4zM8 7.5h.01M8 16.5h.01",
  users: "M9 11a3 3 0 100-6 3 3 0 000 6zM3 19c0-3 2-5 6-5s6 2 6 5M16 5a3 3 0 010 6m2 3c2 1 3 2 3 5",
  account: "M12 12a4 4 0 100-8 4 4 0 000 8zM5 20c0-3 3-5 7-5s7 2 7 5",
  upload: "M12 16V4M7 9l5-5 5 5M4 16v4h16v-4",
};

export function icon(name) {
  return shape("svg.icon", { viewBox: "0 0 24 24", "aria-hidden": "true" }, shape("path", { d: PATHS[name] }));
}
