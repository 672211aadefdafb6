// Gives each element with `data-does` its behaviour.

import { act, choose, save } from "./actions.js";
import { promote, rollBack } from "./aliases.js";
import { follow } from "./progress.js";
import { decide, redraw } from "./report.js";
import { train } from "./train.js";
import { tryRow } from "./try.js";
import { apply, reread, upload } from "./upload.js";

const behaviours = {
  act, apply, choose, decide, follow, promote, redraw, reread, rollBack, save, train, upload,
  try: tryRow,
};

for (const element of document.querySelectorAll("[data-does]")) {
  behaviours[element.dataset.does](element);
}

const localTime = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });
for (const time of document.querySelectorAll("time")) {
  time.textContent = localTime.format(new Date(time.dateTime));
}
