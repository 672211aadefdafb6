// Gives each element with `data-does` its behaviour.

import { act, choose, copy, create, edit, save } from "./actions.js";
import { promote, removeAlias, rollBack } from "./aliases.js";
import { followFieldLinks } from "./fields.js";
import { live } from "./live.js";
import { follow } from "./progress.js";
import { decide, redraw } from "./report.js";
import { showLocalTimes } from "./times.js";
import { train } from "./train.js";
import { tryRow } from "./try.js";
import { apply, importModel, moreTypes, reread, sendOutcomes, upload } from "./upload.js";
import { carryWhatIf } from "./what_if.js";

const behaviours = {
  act, apply, choose, copy, create, decide, edit, follow, importModel, live, moreTypes, promote,
  redraw, removeAlias, reread, rollBack, save, sendOutcomes, train, upload,
  try: tryRow,
};

for (const element of document.querySelectorAll("[data-does]")) {
  behaviours[element.dataset.does](element);
}
showLocalTimes(document);
carryWhatIf();
followFieldLinks();
